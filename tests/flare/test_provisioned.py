import json
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pydicom
import pytest
import yaml
from PIL import Image

from drills.deployment import ADMIN, Deployment, wait_until
from drills.injection.drill_fault import PLANTED
from fedward.flare.processes import flare_environment, guarded
from fedward.flare.provision import provision
from fedward.site import ledger
from support.environments import ROOT, environment_without_fedward
from support.studies import SITES, fedward, figures_at, make_site, results_of, set_options

pytestmark = pytest.mark.flare
TWO = SITES[:2]


def plant_name(export):
    """In a file name, in a DICOM header, in the table, and on a file that cannot be read."""
    picture = export / "images" / "phantom-0000.png"
    scan = pydicom.Dataset()
    scan.PatientName = scan.PatientID = PLANTED
    scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    scan.set_pixel_data(np.asarray(Image.open(picture)), "MONOCHROME2", 8)
    scan.save_as(picture.with_name(f"{PLANTED}.dcm"), enforce_file_format=True)
    picture.unlink()
    picture.with_name(f"{PLANTED}-damaged.png").write_bytes(b"damaged")
    table = export / "labels.csv"
    table.write_text(
        table.read_text().replace("phantom-0000.png,benign,phantom-0000", f"{PLANTED}.dcm,benign,{PLANTED}")
    )
    return export


def every_byte(folder):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        yield str(path).encode() + path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())


def job_status(deployment, job):
    meta = deployment.kits / "localhost" / "job-store" / "jobs" / job / "meta"
    status = json.loads(meta.read_text())["status"]
    return status if status.startswith("FINISHED") else None


def test_a_committed_job_goes_through_the_console_and_no_patient_name_reaches_the_server(
    sites, exports, tmp_path
):
    export = plant_name(shutil.copytree(exports["site-3"], tmp_path / "export"))
    with Deployment(
        tmp_path / "d", {**sites, "site-3": make_site(tmp_path / "planted", export)}
    ) as deployment:
        deployment.inject("raise")
        (deployment.folder / "wiretap").mkdir()
        # A copy, because the console writes signatures into the folder.
        folder = shutil.copytree(ROOT / "jobs" / "breast-ultrasound-quick", tmp_path / "job")
        said = deployment.console(f"submit_job {folder}")
        job = re.search(r"Submitted job: (\S+)", said)[1]
        assert wait_until(lambda: job_status(deployment, job), "the job's end", 900) == "FINISHED:COMPLETED"
        deployment.console(f"download_job {job}")
    (delivery,) = (deployment.kits / ADMIN).rglob("workspace/fedward")
    results = results_of(delivery)
    assert (results["status"], results["rounds_completed"]) == ("completed", 12)
    assert results["test"]["mean_auc"] > 0.6  # of 36 images, whose classes overlap
    assert (delivery / "model" / "weights.safetensors").exists()
    assert "met an error" in results["rounds"][1]["missed_training"]["site-3"]
    assert (delivery / "report.html").exists()
    for name in SITES:
        recorded = [f"{e.sha256} {e.bytes}" for e in ledger.read(deployment.site(name)).entries if e.bytes]
        assert (deployment.folder / "wiretap" / name).read_text().splitlines() == recorded
    for name in ("site.log", "cohort.csv"):
        assert PLANTED in (deployment.kits / "site-3" / "site" / name).read_text()
    assert PLANTED not in deployment.log("localhost")
    for kit in ("localhost", ADMIN):
        assert not any(
            PLANTED.lower().encode() in content.lower() for content in every_byte(deployment.kits / kit)
        )


def test_strangers_shipped_code_and_shell_commands_are_refused(sites, tmp_path):
    with Deployment(tmp_path / "d", {"site-1": sites["site-1"], "site-2": sites["site-2"]}) as deployment:
        # A client that knows the server and trusts its root, but whose certificate another authority signed.
        deployment.kill("site-2")
        provision(deployment.folder / "project.yml", tmp_path / "forged")
        for name in ("client.crt", "client.key"):
            shutil.copy(
                tmp_path / "forged" / "site-2" / "startup" / name, deployment.kits / "site-2" / "startup"
            )
        deployment.start("site-2")

        shipped = deployment.submit("--ship-code", "--site", "site-1", *set_options())
        assert shipped.wait(120) != 0
        assert "BYOC" in deployment.log(ADMIN)

        # The hospital refuses too, should the server's owner let shipped code through.
        policy = json.loads((deployment.kits / "site-1" / "local" / "authorization.json").read_text())
        assert {rights["byoc"] for rights in policy["permissions"].values()} == {"none"}

        (deployment.kits / "site-1" / "note.txt").write_text(PLANTED)
        said = deployment.console("cat site-1 note.txt", "ls site-1")
        assert PLANTED not in said
        assert said.count("invalid_request") == 2, said

        assert deployment.submit("--wait", "5", *set_options()).wait(180) == 1
        assert "site-2 is not connected" in deployment.log(ADMIN)
        assert deployment.log("site-2").count("Successfully registered") == 1  # before the swap


def compare_and_evaluate(deployment, model):
    kit, out = ["--admin-kit", deployment.kits / ADMIN], deployment.folder
    arms = ["--arms", "fedprox", "--folds", "1", *set_options("rounds=1")]
    done = fedward("compare", "breast-ultrasound", *kit, "--out", out / "compared", *arms)
    assert done.returncode == 0, done.stderr
    assert tuple(results_of(out / "compared")["arms"][0]["sites"]) == TWO
    done = fedward("submit", model, *kit, "--out", out / "tested", "--site", "site-2")
    assert done.returncode == 0, done.stderr
    tested = results_of(out / "tested")
    assert list(tested["test"]["sites"]) == ["site-2"]
    assert figures_at("site-2", tested) == figures_at("site-2", results_of(model.parent))


def test_a_job_for_all_sites_goes_through_the_nvflare_command(sites, tmp_path):
    with Deployment(tmp_path / "d", {name: sites[name] for name in TWO}) as deployment:

        def nvflare(*words):
            words = [sys.executable, "-m", "nvflare.cli", "--format", "json", "job", *words]
            environment = {**flare_environment(), "HOME": str(tmp_path)}
            return subprocess.check_output(
                [*words, "--startup-kit", deployment.kits / ADMIN], env=environment
            )

        fedward("job", "build", "breast-ultrasound", "--out", tmp_path / "job", *set_options(), check=True)
        job = json.loads(nvflare("submit", "-j", tmp_path / "job"))["data"]["job_id"]
        nvflare("wait", job)
        nvflare("download", job, "-o", tmp_path / "download")
        (delivery,) = (tmp_path / "download").rglob("workspace/fedward")
        assert tuple(results_of(delivery)["test"]["sites"]) == TWO

        assert deployment.submit(*set_options("seed=1")).wait(180) == 2
        assert "seed was 0, now 1" in deployment.log(ADMIN)
        compare_and_evaluate(deployment, delivery / "model")
        # The finished study is handed over again, even without a quorum.
        deployment.kill("site-2")
        assert deployment.submit("--wait", "5", *set_options()).wait(180) == 0, deployment.log(ADMIN)
        assert results_of(deployment.folder / "out") == results_of(delivery)


def test_a_kit_does_not_start_without_fedward_and_so_without_its_guard(tmp_path):
    provision(ROOT / "app_configs" / "project.yml", tmp_path / "kits")
    script, without = (
        tmp_path / "kits/site-1/startup/sub_start.sh",
        environment_without_fedward(tmp_path / "venv"),
    )
    with guarded(tmp_path / "log") as (processes, _):
        processes.start(["bash", script, "--once"], **without).wait(60)  # FLARE ends, though with status 0
    assert "Can't load class fedward.flare.guard.SiteGuard" in (tmp_path / "log").read_text()


def test_a_hospital_is_added_without_touching_the_others(tmp_path):
    configs = shutil.copytree(ROOT / "app_configs", tmp_path / "configs")
    first = provision(configs / "project.yml", tmp_path / "kits")
    kept = [tmp_path / "kits" / "site-1" / name for name in ("startup/client.key", "site/site.yaml")]
    kept[1].write_text("edited by the hospital")
    before = [path.read_bytes() for path in kept]
    with (configs / "project.yml").open("a") as project:
        project.write("  - {name: late, type: client, org: late}\n")
    second = provision(configs / "project.yml", tmp_path / "kits")

    assert [path.read_bytes() for path in kept] == before
    assert len(second) == len(first) + 1
    assert len({(kit.folder / "startup" / "rootCA.pem").read_text() for kit in second}) == 1
    participants = yaml.safe_load((tmp_path / "kits" / "localhost" / "local" / "fedward.yaml").read_text())
    assert participants["sites"] == [*SITES, "late"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("name: site-2", "name: site-1", "its own name"), ("org: hospital_1", "org: a b!", "FLARE cannot use")],
)
def test_a_wrong_project_file_is_explained(tmp_path, old, new, message):
    (tmp_path / "project.yml").write_text(
        (ROOT / "app_configs" / "project.yml").read_text().replace(old, new)
    )
    done = fedward("provision", tmp_path / "project.yml", "--out", tmp_path / "kits")
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)
