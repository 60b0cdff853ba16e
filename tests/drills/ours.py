"""One drill against `fedward submit`. Anything but a right model or a clear failure is an AssertionError."""

import shutil
import time

from drills.catalogue import DRILLS, strike
from drills.deployment import ADMIN, Deployment, wait_until
from fedward.protocol.faults import Fault
from fedward.protocol.messages import failure
from fedward.server.workflow import run_study
from support.federations import Tapped
from support.studies import results_of, set_options, tiny_study, weights_digest

LIMIT_SECONDS = 400
CLEAR_FAILURES = {"abort": "The job was aborted", "disk": "No space left on device"}


def replay(results, site_folders, folder):
    """The same study in-process, with each site away exactly when the results say that it was."""
    sites = {name: shutil.copytree(source, folder / name) for name, source in site_folders.items()}
    federation = Tapped(sites)

    def meddle(site, request, reply):
        record = results["rounds"][len(federation.sent("train")) - 1]
        away = {"train": record["missed_training"], "validate": record["missed_validation"]}.get(
            request.kind, ()
        )
        return failure(Fault.ABSENT) if site in away else reply

    federation.meddle = meddle
    run_study(tiny_study(), federation, folder / "out", report=id)
    return folder / "out"


def drill_fedward(name, folder, site_folders):
    """Returns the outcome in words, and the results."""
    drill, out = DRILLS[name], folder / "out"
    options = set_options(*["federation.deadline=20"] * (name == "slow"))
    with Deployment(folder, site_folders, namespaces=name == "partition") as deployment:
        deployment.inject(drill.injection)
        submit = deployment.submit(*options)
        began = strike(deployment, drill)
        status, words = submit.wait(LIMIT_SECONDS), ""
        if name in CLEAR_FAILURES:
            assert (status, CLEAR_FAILURES[name] in deployment.log(ADMIN)) == (1, True), deployment.log(ADMIN)
            assert not (out / "model").exists()
            words = f"Stops in {time.monotonic() - began:.0f} s, saying why. Submitted again: "
            wait_until(lambda: not deployment.job_processes(), "the end of the job's processes", 60)
            if name == "disk":
                deployment.ballast.unlink()
            began, status = time.monotonic(), deployment.submit(*options).wait(LIMIT_SECONDS)
        seconds = time.monotonic() - began
        assert status == 0, deployment.log(ADMIN)
        wait_until(lambda: not deployment.job_processes(), "the end of the job's processes", 90)
    results, expected = results_of(out), replay(results_of(out), site_folders, folder / "replay")
    assert weights_digest(out) == weights_digest(expected)
    assert [r["validation"] for r in results["rounds"]] == [
        r["validation"] for r in results_of(expected)["rounds"]
    ]
    assert name == "site" or not results["test"]["missed"], "a site that came back did not rejoin"
    missed = [str(record["round"]) for record in results["rounds"] if record["missed_training"]]
    part = f"site-3 recorded as out of round {' and '.join(missed)}" if missed else "no round missed"
    words += f"right model in {seconds:.0f} s; {part}"
    return words[0].upper() + words[1:], results
