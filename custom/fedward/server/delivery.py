"""The last stage of a study: each hospital gets the finished model and the report."""

import hashlib
from pathlib import Path

from fedward.classifier.network import Classifier
from fedward.protocol.faults import Fault
from fedward.protocol.messages import Deliver, Receipt
from fedward.protocol.progress import Progress, ProgressCallback
from fedward.server.participants import Participants
from fedward.storage import model_folder
from fedward.storage.run_folder import REPORT, RESULTS, read_results


def send_home(participants: Participants, folder: Path, report: ProgressCallback) -> None:
    """From the study's folder, so that a site that is away now gets them when the study is submitted again."""
    study, source = participants.study, folder / "model"
    results = hashlib.sha256((folder / RESULTS).read_bytes()).hexdigest()
    holders = {site for site, status in participants.checked.given.items() if status.results == results}
    # A site that had no later patients is in neither list, and has no results.
    test = read_results(folder)["test"]
    involved = test["sites"].keys() | test["missed"].keys()
    if not (lacking := [site for site in participants.testers if site in involved - holders]):
        return
    report(Progress(stage="Sending the results to the sites"))
    card = model_folder.read_card(source)
    frozen, trained = model_folder.read_weights(source, card), {}
    if not study.evaluation.model:  # divided as in training, so that the sites hold most of it already
        network = Classifier(study.network, len(study.classes))
        network.load(frozen)
        frozen, trained = network.weights(trained=False), network.weights(trained=True)
    request = Deliver(
        study=study,
        arrays=trained,
        frozen=participants.offer(frozen),
        translator_id=card.harmonisation.translator_id if card.harmonisation else None,
        pool=participants.offer(model_folder.read_pool(source)) if card.harmonisation else None,
        card=card,
        report=(folder / REPORT).read_text(encoding="utf-8"),
        results=results,
    )
    answers = participants.ask(request, Receipt, sites=lacking, deadline=participants.setup_deadline)
    if missed := sorted(answers.missed.keys() - answers.with_fault(Fault.DECLINED)):
        report(
            Progress(
                stage="Submit the study again for the sites that lack its results", detail=", ".join(missed)
            )
        )
