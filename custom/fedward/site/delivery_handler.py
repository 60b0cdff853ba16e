"""A site takes a finished study's results, and works out for itself what only it may know."""

from typing import TYPE_CHECKING

from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import Deliver, Receipt
from fedward.site import gate, ledger, own_results
from fedward.site.membership import membership_test
from fedward.site.tested_patients import patients_to_test
from fedward.storage.packing import digest

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


def receive(site: SiteStudy, request: Deliver) -> Receipt:
    card, weights = request.card, site.received[request.frozen] | request.arrays
    if digest(weights) != card.weights_digest:
        raise SiteFault(Fault.ERROR) from ValueError(
            "The weights that came are not those of the model's card."
        )
    pool = site.received[request.pool] if request.pool else {}
    data, _ = patients_to_test(site, card.cohorts, card.study.name, card.first_tested_on)
    tested = site.evaluation.on_test(request, card.decision, data)
    own_results.keep(site.folder, request, weights, pool, data, tested.predictions)
    entries = ledger.read(site.folder).entries
    if any((entry.study_key, entry.kind) == (site.study.key, "update") for entry in entries):
        trained = site.evaluation.on_training(request, card.decision)
        ledger.record(
            site.folder,
            **gate.origin(site.name, site.study, site.submitter, site.one_machine),
            kind="membership",
            blob=b"",
            membership=membership_test(trained, tested.predictions),
        )
    return Receipt(cohort=site.cohort)
