"""Drills of consent, one after another in one study at two hospitals. Any wrong turn is an AssertionError."""

import re

from drills.catalogue import abort, running_job
from drills.deployment import ADMIN, Deployment, wait_until
from fedward import __version__
from fedward.site import ledger, proposals
from support.federations import undecided
from support.studies import fedward, results_of, set_options, weights_digest

STAYS, LEAVES = "site-1", "site-3"
STUDY = ("synthetic.source=none", "federation.quorum=1", "purpose=A drill")


def drill_consent(route, folder, site_folders):
    """`route` is "submit" or "console". Returns what `fedward status` said at each step."""
    said = []
    with Deployment(
        folder, {name: site_folders[name] for name in (STAYS, LEAVES)}, approving=()
    ) as deployment:

        def status_says(pattern):
            said.append(wait_until(lambda: re.search(pattern, deployment.status()), pattern).string)

        status_says(rf"{STAYS} +yes +{__version__} +yes.*\n{LEAVES} +yes(.|\n)*No study has been submitted")
        follower = change_after_approval(deployment, route, status_says)
        restart_while_waiting(deployment, status_says)
        restart_in_training(deployment, status_says)
        withdraw_in_training(deployment, status_says)
        assert follower is None or follower.wait(180) == 0, deployment.log(ADMIN)
        status_says(rf"job {running_job(deployment)}: completed")
        if follower is None:
            deployment.console(f"download_job {running_job(deployment)}")
    out = next((deployment.kits / ADMIN).rglob("workspace/fedward")) if follower is None else folder / "out"
    results = results_of(out)
    assert [len(record["trained"]) for record in results["rounds"]] == [2, 2, 1]
    assert list(results["test"]["missed"]) == [LEAVES]
    assert weights_digest(deployment.site(STAYS) / "studies" / "breast-ultrasound") == weights_digest(out)
    assert not (deployment.site(LEAVES) / "studies").exists()
    return said


def send(deployment, route, *changes):
    options = set_options(*STUDY, *changes)
    if route == "submit":
        return deployment.submit(*options)
    fedward("job", "build", "breast-ultrasound", "--out", deployment.folder / "job", *options, check=True)
    assert "Submitted job" in deployment.console(f"submit_job {deployment.folder / 'job'}")
    return None


def approve(deployment, name, *options):
    newest = proposals.proposals(deployment.site(name))[-1]
    fedward("site", "approve", deployment.site(name), newest.id, "--by", "A. Officer", *options, check=True)


def only_codes_have_left(deployment, name):
    return not any(entry.releases for entry in ledger.read(deployment.site(name)).entries)


def change_after_approval(deployment, route, status_says):
    first = send(deployment, route, "seed=1")
    status_says(f"Yet to approve: {STAYS}, {LEAVES}\n")
    assert only_codes_have_left(deployment, STAYS)
    assert undecided(deployment.site(STAYS))[0].submitter == f"{ADMIN} (poc, project_admin)"
    approve(deployment, STAYS)
    status_says(f"Yet to approve: {LEAVES}\n")
    abort(deployment)
    assert first is None or first.wait(120) == 1
    second = send(deployment, route)
    (changed,) = wait_until(lambda: undecided(deployment.site(STAYS)), "a new request")
    assert "seed was 1, now 0" in proposals.page_of(deployment.site(STAYS), changed).read_text()
    status_says(f"Yet to approve: {STAYS}, {LEAVES}\n")
    return second


def restart_while_waiting(deployment, status_says):
    job = running_job(deployment)
    approve(deployment, STAYS)
    deployment.stop(LEAVES)
    deployment.start(LEAVES)
    status_says(rf"job (?!{job}).*\n  Yet to approve: {LEAVES}\n")
    assert only_codes_have_left(deployment, LEAVES)
    deployment.inject("hold")
    (deployment.folder / "stall").touch()
    approve(deployment, LEAVES)


def restart_in_training(deployment, status_says):
    deployment.await_round_two()
    status_says(rf"round 2 of 3, about \d+ \w+ left.*\n  Waiting for: {LEAVES}\n")
    deployment.kill(LEAVES)
    deployment.release()
    deployment.start(LEAVES)


def withdraw_in_training(deployment, status_says):
    """While the hospital holds the weights of round 3, which must not leave."""
    status_says(rf"round 3 of 3.*\n  Waiting for: {STAYS}, {LEAVES}\n")
    approve(deployment, LEAVES, "--withdraw")
    (deployment.folder / "stall").unlink()
