import psutil
import pytest
from filelock import FileLock

from fedward.protocol.faults import Fault
from fedward.protocol.messages import Check, Generate, Store, failure, read_reply
from fedward.server.initial_weights import feature_weights
from fedward.site.supervisor import Supervisor
from fedward.storage.packing import digest, pack
from support.studies import change_site, tiny_study

CHECK = pack(Check(study=tiny_study()))


def workers():
    children = [p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE]
    return [p for p in children if "fedward.site.worker" in p.cmdline()]


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_giving_up_leaves_none(sites):
    supervisor = Supervisor("a", sites["site-1"])
    answer = supervisor.handle(CHECK, give_up=lambda: False)
    assert read_reply(answer).kind == "status"
    workers()[0].kill()
    assert supervisor.handle(CHECK, give_up=lambda: False) == answer
    workers()[0].suspend()
    assert read_reply(supervisor.handle(CHECK, give_up=lambda: True)) == failure(Fault.LATE)
    assert workers() == []


@pytest.mark.slow
def test_a_worker_that_was_started_early_answers_the_first_request(sites):
    supervisor = Supervisor("a", sites["site-1"])
    process, _ = supervisor.start()
    assert read_reply(supervisor.handle(CHECK, give_up=lambda: False)).kind == "status"
    assert [worker.pid for worker in workers()] == [process.pid]
    supervisor.stop()


def test_an_import_error_is_told_at_once_and_logged_at_the_site(sites, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    reply = Supervisor("a", sites["site-1"]).handle(CHECK, give_up=lambda: False)
    assert read_reply(reply) == failure(Fault.CANNOT_START)
    assert "a broken installation" in (sites["site-1"] / "site.log").read_text()


@pytest.mark.slow
def test_taking_turns_does_not_turn_off_the_review_of_images(sites, tmp_path):
    folder, arrays = (
        change_site(sites["site-1"], release={"review_images": True}),
        feature_weights(tiny_study()).arrays,
    )
    supervisor = Supervisor("a", folder, turn_lock=tmp_path / "turn")
    for request in (
        Store(study=tiny_study(), arrays=arrays),
        Generate(study=tiny_study(), features=digest(arrays), per_class={"a": 5}, wait=0.1),
    ):
        reply = read_reply(supervisor.handle(pack(request), give_up=lambda: False))
    supervisor.stop()
    assert reply == failure(Fault.AWAITS_APPROVAL)


FAILING_CARD = """
from pathlib import Path

import torch
from fedward.site.site import Site

here, answer = Path(__file__).parent, Site._answer


def failing(*arguments):
    if (here / "fail").exists():
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
    return answer(*arguments)


Site._answer, torch.cuda.empty_cache = failing, (here / "emptied").touch
"""


@pytest.mark.slow
def test_a_worker_is_replaced_after_a_gpu_error_and_leaves_the_card_to_the_next_site(
    sites, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(FAILING_CARD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    supervisor = Supervisor("a", sites["site-1"], turn_lock=tmp_path / "turn")
    assert read_reply(supervisor.handle(CHECK, give_up=lambda: False)).kind == "status"
    with FileLock(tmp_path / "turn"):
        assert (tmp_path / "emptied").exists()
    (tmp_path / "fail").touch()
    assert read_reply(supervisor.handle(CHECK, give_up=lambda: False)) == failure(Fault.GPU_ERROR)
    assert (sites["site-1"] / "site.log").read_text().count("AcceleratorError: CUDA error") == 2
    assert workers() == []
