import numpy as np
import pytest

from fedward.protocol.faults import Fault, Reason
from fedward.protocol.messages import Generate, Store, failure
from fedward.protocol.progress import AWAITING, StudyStopped
from fedward.server.initial_weights import feature_weights
from fedward.site import ledger, outbox, proposals
from fedward.site.site import Site
from fedward.storage.packing import digest
from support.federations import Tapped, ask, deciding, reviewing, run
from support.studies import change_site, outcome_of, tiny_study

FEATURES = feature_weights(tiny_study()).arrays
WAITS = failure(Fault.AWAITS_APPROVAL)


def generate(folder, count=5, *changes):
    ask(Site("a", folder), Store(study=tiny_study(), arrays=FEATURES))
    return ask(
        Site("a", folder),
        Generate(study=tiny_study(*changes), features=digest(FEATURES), per_class={"a": count}),
    )


@pytest.fixture
def site(sites):
    folder = change_site(sites["site-1"], release={"review_images": True})
    assert generate(folder) == WAITS
    return folder


def test_only_the_approved_images_leave(cli, site):
    (offer,) = outbox.offers(site)
    assert offer.id in cli("site", "approve", site)[1] and generate(site) == WAITS
    assert cli("site", "approve", site, offer.id, "--except", "99")[0] == 2
    assert cli("site", "approve", site, "0" * 12)[0] == 2
    assert cli("site", "approve", site, offer.id, "--except", "1, 3")[0] == 0
    samples = generate(site)
    assert samples.arrays.keys() == {"images", "labels"}
    assert np.array_equal(samples.arrays["images"], np.delete(offer.arrays["images"], [0, 2], axis=0))
    assert [entry.kind for entry in ledger.read(site).entries].count("review") == 1
    assert "No images wait" in cli("site", "approve", site)[1]


def test_approval_covers_neither_other_images_nor_another_study(cli, site):
    cli("site", "approve", site, outbox.offers(site)[0].id)
    assert generate(site).kind == "samples"
    assert (
        generate(site, 6)
        == generate(site, 5, "name=other")
        == generate(site, 5, "synthetic.site_share=0.5")
        == WAITS
    )


def test_a_rejected_batch_says_so(cli, site):
    cli("site", "approve", site, outbox.offers(site)[0].id, "--reject")
    samples = generate(site)
    assert (len(samples.arrays["images"]), set(samples.screening.withheld.values())) == (0, {Reason.REJECTED})


@pytest.mark.parametrize("choice", [{"approve": False}, {"approve": True, "pictures": False}])
def test_an_officer_can_answer_a_waiting_batch_by_leaving_that_part_of_the_study(sites, tmp_path, choice):
    two = {"site-1": sites["site-1"], "site-2": change_site(sites["site-2"], release={"review_images": True})}

    def officers(progress):
        deciding(two)(progress)
        if progress.stage == AWAITING:
            proposals.decide(two["site-2"], proposals.proposals(two["site-2"])[0], **choice)

    results = run(tiny_study("rounds=1", "federation.quorum=1"), reviewing(two), tmp_path / "out", officers)
    assert results["synthetic"]["pool_size"] == results["synthetic"]["sites"]["site-1"]["released"] > 0
    assert ("site-2" in results["rounds"][0]["trained"]) == choice["approve"]


def test_the_page_shows_each_image_beside_its_nearest_real_one(site, browse):
    (offer,) = outbox.offers(site)
    page = browse(outbox.page_of(site, offer))
    assert page.locator(".pair").count() == len(offer.arrays["labels"]) == page.locator("img").count() / 2
    left, right = (image.bounding_box() for image in page.locator(".pair").first.locator("img").all())
    assert left["y"] == right["y"] and page.evaluate(
        "[...document.images].every(image => image.naturalWidth == 32)"
    )


def test_the_server_names_whom_it_waits_for_and_goes_on_once_they_approve(sites, tmp_path, unbroken):
    folder, federation, waits = (
        change_site(sites["site-2"], release={"review_images": True}),
        Tapped(sites),
        [],
    )
    federation.members["site-2"] = Site("site-2", folder)
    with pytest.raises(
        StudyStopped, match=r"site-2 has synthetic images that wait for `fedward site approve`"
    ):
        run(tiny_study("federation.approval_deadline=0.1"), federation, tmp_path / "out")

    def approve(progress):
        if progress.stage == AWAITING:
            waits.append(progress.waiting_for)
            outbox.decide(folder, outbox.offers(folder)[0].id, held_back=())

    run(tiny_study(), federation, tmp_path / "out", report=approve)
    assert (waits, outcome_of(tmp_path / "out")) == ([("site-2",)], outcome_of(unbroken))
