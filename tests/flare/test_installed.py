"""fedward as others install it: from a wheel, by the guide and the Dockerfile, or shipped inside a job."""

import json
import re
import shutil

import pytest
import yaml

from drills.deployment import ADMIN, wait_until
from fedward.flare.poc import free_port, loopback_project
from fedward.flare.processes import guarded, marked
from fedward.flare.provision import BUILDERS
from fedward.site import ledger
from support.environments import ROOT, environment_without_fedward, shell_blocks
from support.studies import SITES, fedward, outcome_of, results_of, set_options

pytestmark = pytest.mark.flare


@pytest.fixture
def machine(tmp_path):
    """A copy of the checkout, and a shell in it whose Python has no fedward."""
    with guarded(tmp_path / "shell.log") as (processes, folder):
        for name in ("custom", "app_configs"):
            shutil.copytree(ROOT / name, folder / name)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, folder)
        project = folder / "app_configs" / "project.yml"
        project.write_text(project.read_text().replace("8002", str(free_port())))
        environment = environment_without_fedward(tmp_path / "venv")

        def shell(script, *, wait=True, **variables):
            process = processes.start(["bash", "-ec", f"cd {folder}\n{script}"], **environment, **variables)
            assert not wait or process.wait(600) == 0, processes.log.read_text()[-4000:]

        shell("! python -c 'import fedward'")
        yield folder, shell, processes


def test_the_deployment_guides_commands_lead_to_a_model(machine, exports):
    folder, shell, processes = machine
    for name, export in exports.items():
        shutil.copytree(export, folder / "exports" / name)
    for block in shell_blocks("docs/deployment.md"):
        # Two cuts for time: gigabytes of dependencies are borrowed, and the study is a tiny one.
        block = block.replace("pip wheel", "pip wheel --no-deps")
        if "fedward submit" not in block:
            shell(block)
            continue
        shell(block.replace("--out run", " ".join(["--out run", *set_options()])) + "touch done", wait=False)
        wait_until(
            lambda: "study (waiting for site-1, site-2, site-3)" in processes.log.read_text(), "the request"
        )
        for name in SITES:
            listed = fedward("site", "approve", folder / "kits" / name / "site", check=True).stdout
            fedward(*listed.partition("Then: fedward")[2].splitlines()[0].split(), check=True)
        wait_until(
            lambda: "images (waiting for site-1, site-2, site-3)" in processes.log.read_text(), "the wait"
        )
        for name in SITES:
            site = folder / "kits" / name / "site"
            assert not any(entry.images for entry in ledger.read(site).entries)
            listed = fedward("site", "approve", site, check=True).stdout
            fedward(*listed.partition("Then: fedward")[2].split(), "--except", "1", check=True)
        wait_until((folder / "done").exists, "the study's end")
    for share in results_of(folder / "run")["synthetic"]["sites"].values():
        assert share["released"] == share["generated"] - share["copies"] - 1
    assert tuple(results_of(folder / "run")["test"]["sites"]) == SITES
    wait_until(lambda: not marked(processes.mark), "the shutdown", 90)


def test_the_dockerfiles_commands_install_fedward_and_start_a_kit(machine):
    folder, shell, processes = machine
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    installs = re.findall(r"^RUN (.*pip.*)$", dockerfile, re.MULTILINE)
    for line in installs:
        shell(line, TORCH_INDEX="")
    shell("fedward provision app_configs/project.yml --out kits")
    start = " ".join(json.loads(re.search(r"^CMD (.*)$", dockerfile, re.MULTILINE)[1]))
    for service in yaml.safe_load((ROOT / "app_configs" / "compose.yml").read_text())["services"].values():
        shell(f"cd app_configs/{service['volumes'][0].removesuffix(':/kit')}; {start}", wait=False)
    wait_until(lambda: "Successfully registered client:site-1" in processes.log.read_text(), "registration")
    assert len(installs) == 2
    assert (folder / "kits" / "localhost" / "job-store").is_dir()


def test_a_job_with_shipped_code_runs_on_a_stock_poc_that_lacks_fedward(machine, sites, unbroken):
    folder, shell, _ = machine
    (folder / "poc.yml").write_text(
        yaml.safe_dump({**loopback_project(SITES, port=free_port()), "builders": BUILDERS})
    )
    stock = {"HOME": str(folder), "NVFLARE_POC_WORKSPACE": str(folder / "poc")}
    shell(
        "python -m nvflare.cli poc prepare -i poc.yml --force; python -m nvflare.cli poc start --timeout 120",
        **stock,
    )
    kits = folder / "poc" / "fedward" / "prod_00"
    for name, site in sites.items():
        shutil.copytree(site, kits / name / "site")
    done = fedward(
        "submit",
        "breast-ultrasound",
        "--ship-code",
        "--admin-kit",
        kits / ADMIN,
        "--out",
        folder / "run",
        *set_options(),
    )
    assert done.returncode == 0, done.stderr
    assert outcome_of(folder / "run") == outcome_of(unbroken)
