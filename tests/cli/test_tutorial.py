import shlex
import shutil

import pytest

from support.environments import shell_blocks
from support.studies import results_of, rows_of, set_options


@pytest.mark.slow
def test_the_tutorials_commands_lead_to_a_report_and_predictions(cli, exports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, export in (("north", "site-2"), ("south", "site-3")):
        shutil.copytree(exports[export], tmp_path / "exports" / name)
    for line in "".join(shell_blocks("docs/tutorial.md")).replace("\\\n", "").splitlines():
        _, *words = shlex.split(line)
        small = [*set_options("rounds=1"), "--via", "local"]
        status, said = cli(*words, *{"run": small, "compare": [*small, "--folds", "1"]}.get(words[0], []))
        assert not status, said
    assert tuple(results_of(tmp_path / "run")["test"]["sites"]) == ("north", "south")
    assert len(rows_of(tmp_path / "predictions.csv")) == 42
    for page in ("run/report.html", "comparison/report.html", "sites/north/ledger.html"):
        assert (tmp_path / page).exists()
