import pytest

from fedward.config.presets import load_study
from fedward.errors import InputError
from fedward.experiments.arms import choose_arms, trials_of
from fedward.storage.comparison_plan import PHANTOM_YARDSTICKS


@pytest.mark.parametrize("arm", PHANTOM_YARDSTICKS)
def test_a_yardstick_with_phantoms_differs_from_its_plain_arm_in_the_phantoms_alone(arm):
    study = load_study("breast-ultrasound", [f"name={'n' * 64}"])
    ours, plain = (trials_of(name, study, ["a", "b"]) for name in (arm, arm.removesuffix("+synthetic")))
    for one, other in zip(ours, plain, strict=True):
        assert one.study.differences(other.study)[1:] == ["synthetic.source was none, now phantom"]
        assert (one.sites, one.scored, one.centralised) == (other.sites, other.scored, other.centralised)
        assert one.name != other.name
    with pytest.raises(InputError, match=r"needs synthetic\.source=phantom"):
        choose_arms(load_study("pneumonia"), [arm], one_machine=True)
