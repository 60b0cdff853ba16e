import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from drills.injection.drill_fault import PLANTED
from fedward import __version__
from fedward.flare import overview
from fedward.flare.provision import provision, upgrade_kit
from fedward.flare.site_report import site_report
from fedward.flare.wire import JobStatus, SiteReport
from fedward.protocol.faults import Fault
from fedward.protocol.progress import TRAINING, Progress
from fedward.site import ledger
from support.environments import ROOT
from support.studies import change_site, make_site


@pytest.fixture(scope="module")
def _kits(tmp_path_factory):
    provision(ROOT / "app_configs" / "project.yml", folder := tmp_path_factory.mktemp("kits"))
    return folder


@pytest.fixture
def kit(_kits, tmp_path):
    return shutil.copytree(_kits / "site-1", tmp_path / "kit")


def codes(kit):
    report = SiteReport.model_validate_json(site_report(kit, "site-1"))
    return report.faults, report.cautions


def test_readiness_is_fixed_codes_and_each_report_is_in_the_ledger(kit, exports, tmp_path, cli):
    assert codes(kit) == ((Fault.NOT_CHECKED,), ())
    shutil.rmtree(site := kit / "site")
    assert codes(kit) == ((Fault.NO_CONFIG,), ())
    make_site(site, exports["site-1"])
    assert codes(kit) == ((), ())
    change_site(site, release={"min_patients": 5})  # its test split has four malignant cases
    assert codes(kit) == ((), (Fault.FEW_OF_A_CLASS,))

    export = shutil.copytree(exports["site-1"], tmp_path / "export")
    rows = (export / "labels.csv").read_text().splitlines()
    (export / "labels.csv").write_text("\n".join(",".join(row.split(",")[:2]) for row in rows))
    shutil.rmtree(site)
    make_site(site, export)
    assert codes(kit) == ((), (Fault.NO_PATIENT_IDS,))
    change_site(site, privacy={"epsilon": 1}, release={"min_patients": 99})
    assert codes(kit)[0] == (Fault.NO_PATIENT_IDS, Fault.TOO_FEW_PATIENTS)
    assert [entry.kind for entry in ledger.read(site).entries] == ["readiness"] * 2
    cli("site", "ledger", site)
    assert "What has left this hospital: site-1 (hospital_1)" in (site / "ledger.html").read_text()


def test_an_error_in_readiness_leaves_as_a_code(kit, monkeypatch):
    def fail(*arguments, **options):
        raise ValueError(PLANTED)

    monkeypatch.setattr("fedward.site.readiness.open_site_data", fail)
    body = site_report(kit, "site-1")
    assert (json.loads(body)["faults"], PLANTED in body) == (["error"], False)
    assert PLANTED in (kit / "site" / "site.log").read_text()


def test_the_lead_is_told_what_to_do_about_each_site():
    soon, late = (datetime.now(UTC) + timedelta(days=days) for days in (10, 300))
    reports = {
        "old": SiteReport(version="2.9.0", fedward="0.0.9", expires=soon),
        "few": SiteReport(version="2.9.0", cautions=(Fault.FEW_OF_A_CLASS,), expires=late),
    }
    progress = Progress(stage=TRAINING, done=4, total=12)
    view = overview.StudyView(
        "s", "ID", "RUNNING", JobStatus(progress=progress, sites=("few",), seconds_left=600)
    )
    found = overview.Overview(("few", "off", "old"), {"few": {""}, "old": {""}}, reports, [view], late)
    assert overview.site_rows(found) == [
        ("few", "yes", __version__, "yes (but few_of_a_class)"),
        ("off", "no", "unknown", "unknown"),
        ("old", "yes", "0.0.9", "no: version"),
    ]
    assert overview.advice(found)[-1].startswith(f"A certificate of old expires on {soon:%Y-%m-%d}.")
    title, outside = overview.study_lines(view, found)
    assert title.endswith("round 5 of 12, about 10 min left.") and "not in this job: few" in outside


def test_each_kit_has_its_owners_readme_and_a_unit_that_follows_it_when_it_moves(_kits, kit):
    readmes = {path.parent.name: path.read_text() for path in _kits.rglob("readme.txt")}
    assert readmes.keys() == {"localhost", "admin@example.org", "site-1", "site-2", "site-3"}
    assert "fedward site approve site" in readmes["site-2"] and "localhost:8002" in readmes["site-2"]
    assert "fedward status" in readmes["admin@example.org"]
    upgrade_kit(kit)
    units = [kit / "fedward-site-1.service", _kits / "localhost" / "fedward-server.service"]
    assert all(f'"{unit.parent}/startup/sub_start.sh" --once' in unit.read_text() for unit in units)
    if shutil.which("systemd-analyze"):
        done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
        assert (done.returncode, "fedward" in done.stderr) == (0, False), done.stderr
