"""The quick drills. benchmarks/faults.py runs them all."""

import pytest

from drills.officers import drill_consent
from drills.ours import drill_fedward

pytestmark = pytest.mark.flare
# Each site costs every job a start of PyTorch. The faults strike site-3.
TWO = ("site-1", "site-3")


@pytest.mark.parametrize("name", ["site-job", "site-restart", "server-restart", "abort"])
def test_the_study_ends_with_the_right_model_and_all_its_sites(name, sites, tmp_path):
    _, results = drill_fedward(name, tmp_path / "drill", {site: sites[site] for site in TWO})
    assert tuple(results["test"]["sites"]) == TWO
    assert not any(record["missed_training"] for record in results["rounds"])


def test_a_slow_site_is_left_out_of_a_round_and_rejoins(sites, tmp_path):
    _, results = drill_fedward("slow", tmp_path / "drill", sites)
    assert [len(record["trained"]) for record in results["rounds"]] == [3, 2, 3]
    assert "deadline" in results["rounds"][1]["missed_training"]["site-3"]


def test_a_console_job_goes_through_a_changed_study_restarts_and_a_withdrawal(sites, tmp_path):
    drill_consent("console", tmp_path / "drill", sites)
