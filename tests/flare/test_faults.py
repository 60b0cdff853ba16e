"""The quick drills. benchmarks/faults.py runs them all."""

import pytest

from drills.ours import drill_fedward
from support.studies import SITES

pytestmark = pytest.mark.flare


@pytest.mark.parametrize("name", ["site-job", "site-restart", "server-restart", "abort"])
def test_the_study_ends_with_the_right_model_and_all_its_sites(name, sites, tmp_path):
    _, results = drill_fedward(name, tmp_path / "drill", sites)
    assert tuple(results["test"]["sites"]) == SITES
    assert sum(bool(record["missed_training"]) for record in results["rounds"]) <= 1


@pytest.mark.parametrize(("name", "reason"), [("nan", "not finite"), ("slow", "deadline")])
def test_a_site_that_spoils_a_round_is_left_out_of_it_and_rejoins(name, reason, sites, tmp_path):
    _, results = drill_fedward(name, tmp_path / "drill", sites)
    assert [len(record["trained"]) for record in results["rounds"]] == [3, 2, 3]
    assert reason in results["rounds"][1]["missed_training"]["site-3"]
