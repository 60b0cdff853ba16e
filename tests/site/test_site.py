import hashlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fedward.core.faults import Fault
from fedward.core.messages import Check, Generate, failure, read_reply
from fedward.core.packing import pack
from fedward.data.dataset import SiteData, open_site_data
from fedward.server.workflow import run_study
from fedward.site import ledger, synthesis
from fedward.site.site import Site
from fedward.site.work import StudyWork
from support.federations import Tapped
from support.studies import make_site, tiny_study

GENERATE = Generate(study=tiny_study(), per_class={"a": 5})


def ask(folder, request):
    return read_reply(Site("a", folder).handle(pack(request)))


def entries(folder):
    return [json.loads(line) for line in (folder / "ledger.jsonl").read_text().splitlines()]


def test_the_gate_holds_even_if_the_server_skips_the_check(exports, tmp_path):
    folder = make_site(tmp_path, exports["site-1"], allow=["classifier_weights", "metrics"])
    assert ask(folder, GENERATE) == failure(Fault.REFUSES_SYNTHETIC_IMAGES)
    assert not (folder / "ledger.jsonl").exists()


def test_nothing_is_released_for_too_few_patients(exports, tmp_path):
    assert ask(make_site(tmp_path, exports["site-1"], min_patients=99), GENERATE) == failure(
        Fault.TOO_FEW_PATIENTS
    )


def test_an_exception_leaves_as_a_code_and_its_text_stays_in_the_site_log(sites, monkeypatch):
    def fail(self):
        raise ValueError("cannot read PLANTED_NAME.dcm")

    monkeypatch.setattr(StudyWork, "status", fail)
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
    data = open_site_data(make_site(tmp_path / "site", export), classes=study.classes, split=study.split)

    def with_banner(images):
        return int((images.images[:, 0].max(axis=1) < 60).sum())

    taught = synthesis.generator_images([data], study.synthetic.generator)
    assert with_banner(data.images("train", size=32)) > 0
    assert (with_banner(taught), len(taught) > 0) == (0, True)


def test_a_class_with_too_few_patients_gets_no_generator(exports, tmp_path):
    # The training split has nine benign and six malignant patients.
    samples = ask(make_site(tmp_path, exports["site-1"], min_patients=8), GENERATE)
    assert (samples.generated, set(samples.arrays["labels"])) == (5, {0})


def test_a_generator_that_copies_releases_nothing(sites, monkeypatch):
    study = tiny_study()
    real = open_site_data(sites["site-1"], classes=study.classes, split=study.split).images("train", size=32)
    monkeypatch.setattr(synthesis.Dcgan, "sample", lambda self, count: np.flip(real.images[:count], 2).copy())
    samples = ask(sites["site-1"], GENERATE)
    assert (samples.generated, len(samples.arrays["images"])) == (10, 0)


def test_a_whole_study_is_in_the_ledger_and_names_no_file_or_patient(sites, tmp_path):
    federation = Tapped(sites)
    run_study(tiny_study(), federation, tmp_path / "out", report=id)
    sent = [hashlib.sha256(pack(replies["site-1"])).hexdigest() for replies in federation.replies]
    assert [entry["sha256"] for entry in entries(sites["site-1"])] == sent
    assert b"phantom" not in federation.all_bytes()


def test_the_ledger_is_a_chain_that_survives_a_torn_entry(tmp_path):
    ledger.record(tmp_path, study="s", kind="update", blob=b"one")
    first = (tmp_path / "ledger.jsonl").read_bytes()
    (tmp_path / "ledger.jsonl").write_bytes(first + b'{"format_ver')
    ledger.record(tmp_path, study="s", kind="scores", blob=b"two")
    assert [entry["previous"] for entry in entries(tmp_path)] == [
        None,
        hashlib.sha256(first.strip()).hexdigest(),
    ]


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
