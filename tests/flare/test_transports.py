import os
import signal
import subprocess

import psutil
import pytest

from drills.deployment import ADMIN, wait_until
from fedward.flare.simulator import CLIENT_MODULE
from support.studies import command, fedward, outcome_of, results_of, set_options, site_options

pytestmark = pytest.mark.flare


def run_words(sites, out, via):
    return ["run", "breast-ultrasound", *site_options(sites), "--out", out, "--via", via, *set_options()]


def still_running(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_the_simulator_gives_the_weights_of_a_local_run_on_loopback_alone(sites, tmp_path, unbroken):
    out = tmp_path / "a folder with spaces"
    with psutil.Popen(command(*run_words(sites, out, "simulator")), stderr=subprocess.PIPE, text=True) as run:
        wait_until(lambda: (out / "study.json").exists() or run.poll() is not None, "the check")
        family = run.children(recursive=True)
        listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
        said = run.communicate()[1]
    assert run.returncode == 0, said
    assert outcome_of(out) == outcome_of(unbroken)
    assert listening == {"127.0.0.1"}
    assert "Training 2/3" in said and " INFO " not in said and " INFO " in (out / "flare.log").read_text()
    assert not still_running(family)


def test_the_simulator_does_not_wait_for_a_site_whose_process_has_died(sites, tmp_path):
    words = command(*run_words(sites, tmp_path / "out", "simulator"))
    with psutil.Popen(words, stderr=subprocess.PIPE, text=True) as run:
        wait_until((tmp_path / "out" / "study.json").exists, "the check")
        next(p for p in run.children(recursive=True) if CLIENT_MODULE in p.cmdline()).kill()
        assert "run again to resume" in run.communicate(timeout=60)[1]
    assert run.returncode == 1


def test_a_poc_run_killed_outright_leaves_no_process_and_resumes_to_the_same_weights(
    sites, tmp_path, unbroken
):
    words = run_words(sites, tmp_path / "out", "poc")
    with psutil.Popen(command(*words), start_new_session=True) as run:
        wait_until(lambda: any(tmp_path.glob("out/checkpoints/round-*")) or run.poll() is not None, "a round")
        family = run.children(recursive=True)
        os.killpg(run.pid, signal.SIGKILL)
    wait_until(lambda: not still_running(family), "the end of FLARE's processes", 30)
    assert len(family) > 10
    assert not (tmp_path / "out" / "model").exists()
    again = fedward(*words)
    assert again.returncode == 0, again.stderr
    assert outcome_of(tmp_path / "out") == outcome_of(unbroken)


def test_a_standing_poc_of_phantoms_takes_a_study_and_comes_down(tmp_path):
    try:
        up = fedward("poc", "up", cwd=tmp_path)
        assert up.returncode == 0, up.stderr
        assert "already running" in fedward("poc", "up", cwd=tmp_path).stderr
        (kit,) = tmp_path.glob(f"poc_workspace/run/flare/*/prod_00/{ADMIN}")
        submit = fedward(
            "submit", "breast-ultrasound", "--admin-kit", kit, "--out", tmp_path / "run", *set_options()
        )
        assert submit.returncode == 0, submit.stderr
        assert list(results_of(tmp_path / "run")["test"]["sites"]) == ["site-1", "site-2", "site-3"]
    finally:
        assert "The POC is down" in fedward("poc", "down", cwd=tmp_path).stdout
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if str(tmp_path) in " ".join(p.info["cmdline"] or ())
    ]
