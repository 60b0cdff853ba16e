import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from fedward.config.presets import load_study
from fedward.images import ImageSet
from fedward.intake.check import check_site, init_site
from fedward.intake.site_data import SiteData, open_site_data
from fedward.protocol.faults import Fault, Reason
from fedward.protocol.messages import Check, Generate, Store, Train, TrainGenerator, failure
from fedward.server.initial_weights import feature_weights
from fedward.site import ledger, outbox, received
from fedward.site.site import Site
from fedward.storage.packing import digest, pack
from fedward.synthetic import synthesis
from support import federations
from support.federations import Tapped, run
from support.studies import change_site, make_site, rows_of, tiny_study

FEATURES = feature_weights(tiny_study()).arrays
GENERATE = Generate(study=tiny_study(), features=digest(FEATURES), per_class={"a": 5})


def ask(folder, request):
    federations.ask(Site("a", folder), Store(study=tiny_study(), arrays=FEATURES))
    return federations.ask(Site("a", folder), request)


def test_the_gate_holds_even_if_the_server_skips_the_check(exports, tmp_path):
    folder = make_site(tmp_path, exports["site-1"], allow=["classifier_weights", "metrics"])
    assert ask(folder, GENERATE) == failure(Fault.REFUSES_SYNTHETIC_IMAGES)
    assert [entry.kind for entry in ledger.read(folder).entries] == ["status", "failure"]


def test_generator_weights_stay_by_default(sites):
    refusal = failure(Fault.REFUSES_GENERATOR_WEIGHTS)
    assert ask(sites["site-1"], TrainGenerator(study=tiny_study(), round=0)) == refusal
    assert ask(sites["site-1"], GENERATE.model_copy(update={"arrays": FEATURES})) == refusal


def test_a_release_that_is_withdrawn_during_the_work_stays(sites, monkeypatch):
    sample = synthesis.ImageGenerator.sample

    def withdraw(self, label, count):
        change_site(sites["site-1"], release={"allow": ["metrics"]})
        return sample(self, label, count)

    monkeypatch.setattr(synthesis.ImageGenerator, "sample", withdraw)
    assert ask(sites["site-1"], GENERATE) == failure(Fault.REFUSES_SYNTHETIC_IMAGES)


def test_nothing_is_released_for_too_few_patients(exports, tmp_path):
    assert ask(make_site(tmp_path, exports["site-1"], min_patients=20), GENERATE) == failure(
        Fault.TOO_FEW_PATIENTS
    )


def test_an_exception_leaves_as_a_code_and_its_text_stays_in_the_site_log(sites, monkeypatch):
    def fail(self):
        raise ValueError("cannot read PLANTED_NAME.dcm")

    monkeypatch.setattr(received.Received, "digests", fail)
    assert Site("a", sites["site-1"]).handle(pack(Check(study=tiny_study()))) == pack(failure(Fault.ERROR))
    assert "PLANTED_NAME" in (sites["site-1"] / "site.log").read_text()


def test_nothing_is_sent_that_the_ledger_could_not_record(sites):
    (sites["site-1"] / "ledger.jsonl").mkdir()
    assert ask(sites["site-1"], GENERATE) == failure(Fault.ERROR)


def test_generators_learn_from_training_images_only(sites, monkeypatch):
    opened, images = [], SiteData.images
    monkeypatch.setattr(
        SiteData, "images", lambda self, split, size: opened.append(split) or images(self, split, size=size)
    )
    samples = ask(sites["site-1"], GENERATE)
    assert opened == ["train"]
    assert samples.arrays.keys() == {"images", "labels"}


def test_an_image_with_a_burned_in_name_never_reaches_a_generator(exports, tmp_path):
    export, study = shutil.copytree(exports["site-1"], tmp_path / "export"), tiny_study()
    for path in export.glob("images/phantom-???[02468].png"):
        image = Image.open(path)
        ImageDraw.Draw(image).rectangle((0, 0, 160, 16), fill=0)
        ImageDraw.Draw(image).text((2, 2), "PLANTED NAME 1961-03-04", fill=255)
        image.save(path)
    init_site(tmp_path / "site", export, classes=study.classes, crop="none")  # a crop would remove the banner
    check_site(tmp_path / "site")
    data = open_site_data(tmp_path / "site", classes=study.classes, split=study.split)

    def with_banner(images):
        return int((images.images[:, 0].max(axis=1) < 60).sum())

    taught = synthesis.generator_images(data, study, min_patients=1)
    assert with_banner(data.images("train", size=32)) > 0
    assert (with_banner(taught), len(taught) > 0) == (0, True)


def test_a_class_with_too_few_patients_gets_no_generator(exports, tmp_path):
    # The training split has nine benign and six malignant patients.
    samples = ask(make_site(tmp_path, exports["site-1"], min_patients=8), GENERATE)
    assert (samples.screening.withheld, set(samples.arrays["labels"])) == ({1: Reason.FEW_PATIENTS}, {0})


@pytest.mark.parametrize("reason", [Reason.COPIES, Reason.COLLAPSED, Reason.UNLIKE])
def test_a_bad_generator_releases_nothing_and_says_why(sites, monkeypatch, reason):
    study = tiny_study(*["synthetic.screen.max_distance=0.2"] * (reason == Reason.UNLIKE))
    real = open_site_data(sites["site-1"], classes=study.classes, split=study.split).images("train", size=32)
    noise = np.random.default_rng(0).integers(0, 256, (5, 32, 32), np.uint8)
    drawn = {
        Reason.COPIES: np.concatenate([np.flip(real.images[:3], 2), noise[:2]]),
        Reason.COLLAPSED: noise[[0] * 5],
        Reason.UNLIKE: noise,
    }
    monkeypatch.setattr(synthesis.ImageGenerator, "sample", lambda self, label, count: drawn[reason])
    samples = ask(sites["site-1"], GENERATE.model_copy(update={"study": study}))
    assert (samples.screening.withheld, len(samples.arrays["images"])) == ({0: reason, 1: reason}, 0)


def test_every_byte_of_a_whole_study_is_in_the_ledger_and_names_no_file_or_patient(
    sites, tmp_path, monkeypatch
):
    left, handle = [], Site.handle
    monkeypatch.setattr(
        Site, "handle", lambda self, blob: left.append((self.name, handle(self, blob))) or left[-1][1]
    )
    run(
        tiny_study("harmonisation.method=histogram", "synthetic.amount=validated"),
        Tapped(sites),
        tmp_path / "out",
    )
    for name, folder in sites.items():
        account = ledger.read(folder)
        sent = [(hashlib.sha256(blob).hexdigest(), len(blob)) for site, blob in left if site == name]
        assert ([(entry.sha256, entry.bytes) for entry in account.entries], account.problems) == (sent, [])
    assert not any(b"phantom" in blob for _, blob in left)


@pytest.mark.parametrize(
    ("request_", "fault"),
    [
        (Check(study=tiny_study(), version="0.0.1"), Fault.VERSION),
        (Check(study=tiny_study("classes=normal,pneumonia")), Fault.CLASSES),
        (Check(study=tiny_study("network.backbone=unheard_of")), Fault.BACKBONE),
    ],
)
def test_the_check_names_what_does_not_fit(sites, request_, fault):
    assert ask(sites["site-1"], request_) == failure(fault)


def test_a_site_refuses_a_study_past_the_limits_whatever_the_server_allows(sites):
    study = tiny_study()
    endless = study.model_copy(update={"training": study.training.model_copy(update={"epochs": 10**9})})
    assert ask(sites["site-1"], Train(study=endless, frozen="0" * 64, round=0)) == failure(Fault.PAST_LIMIT)


def test_a_site_keeps_only_so_much_of_what_it_is_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(received, "MAX_BYTES", 30_000)
    store, sent = received.Received(tmp_path), [{"w": np.full(1000, float(n))} for n in range(9)]
    for arrays in sent:
        store.keep(arrays)
    assert len(store.digests()) == 3 and digest(sent[-1]) in store.digests()


@pytest.mark.parametrize("during", ["between requests", "a request"])
def test_a_withdrawn_patient_leaves_the_running_study_and_every_copy_goes(
    exports, tmp_path, monkeypatch, during
):
    export = shutil.copytree(exports["site-1"], tmp_path / "export")
    folder = make_site(tmp_path / "site", export, review_images=True)
    withdrawn = next(row["image"] for row in rows_of(folder / "cohort.csv") if row["split"] == "train")
    site, put = Site("a", folder), outbox.put

    def withdraw():
        rows = (export / "labels.csv").read_text().splitlines()
        (export / "labels.csv").write_text("\n".join(row for row in rows if Path(withdrawn).name not in row))
        check_site(folder)

    federations.ask(site, Store(study=tiny_study(), arrays=FEATURES))
    if during == "a request":
        monkeypatch.setattr(outbox, "put", lambda *arguments: withdraw() or put(*arguments))
    else:
        assert federations.ask(site, GENERATE) == failure(Fault.AWAITS_APPROVAL)
        (folder / "translators").mkdir()
        (folder / "translators" / "pairs.html").touch()
        withdraw()
        assert not [*folder.glob("generators/*"), *folder.glob("outbox/*"), *folder.glob("translators/*")]
    assert federations.ask(site, GENERATE) == failure(Fault.COHORT_CHANGED)
    assert not [*folder.glob("generators/*"), *folder.glob("outbox/*")]


@pytest.mark.parametrize(("preset", "share"), [("pneumonia-ccva", 0), ("breast-ultrasound", 0.5)])
def test_a_generator_sees_mirror_images_only_where_left_and_right_do_not_matter(tmp_path, preset, share):
    images = np.zeros((8, 32, 32), np.uint8)
    images[:, :, :8] = 255
    study = load_study(preset, ["synthetic.generator.image_size=32", "synthetic.generator.max_steps=1"])
    real = ImageSet.synthetic({"images": images, "labels": np.arange(8) % 2})
    real_batches = (
        synthesis.Synthesis(real, study, tmp_path, torch.device("cpu"))._generator({})._real_batches
    )
    batch = real_batches.batch(real_batches.balanced_labels(400))[0]
    assert (batch[:, 0, 0, -1] > 0).float().mean() == pytest.approx(share, abs=0.1)
    assert (real_batches.mean_and_spread()[0][0, -1] > -1) == bool(share)
