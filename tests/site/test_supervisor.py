import psutil

from fedward.core.faults import Fault
from fedward.core.messages import Check, failure, read_reply
from fedward.core.packing import pack
from fedward.site.supervisor import Supervisor
from support.studies import tiny_study

CHECK = pack(Check(study=tiny_study()))


def workers():
    children = [p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE]
    return [p for p in children if "fedward.site.worker" in p.cmdline()]


def test_a_killed_worker_is_replaced_and_giving_up_leaves_none(sites):
    supervisor = Supervisor("a", sites["site-1"])
    answer = supervisor.handle(CHECK, give_up=lambda: False)
    assert read_reply(answer).kind == "status"
    workers()[0].kill()
    assert supervisor.handle(CHECK, give_up=lambda: False) == answer
    workers()[0].suspend()
    assert read_reply(supervisor.handle(CHECK, give_up=lambda: True)) == failure(Fault.LATE)
    assert workers() == []


def test_an_import_error_is_told_at_once_and_logged_at_the_site(sites, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    reply = Supervisor("a", sites["site-1"]).handle(CHECK, give_up=lambda: False)
    assert read_reply(reply) == failure(Fault.CANNOT_START)
    assert "a broken installation" in (sites["site-1"] / "site.log").read_text()
