import pytest

from fedward.core.errors import InputError
from fedward.core.presets import PRESETS, load_study


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_named_after_itself(name):
    assert load_study(name).name == name


def test_a_file_extends_a_preset_and_set_overrides_both(tmp_path):
    path = tmp_path / "my trial.yaml"
    path.write_text("extends: breast-ultrasound-paper\nrounds: 7\ntraining: {batch_size: 8}\n")
    study = load_study(
        str(path), ["rounds=9", "split.fold=2", "training.learning_rate=2e-3", "classes=a, b,c"]
    )
    assert (study.name, study.rounds, study.split.fold, study.classes) == ("my-trial", 9, 2, ("a", "b", "c"))
    assert (study.training.batch_size, study.training.learning_rate, study.training.schedule) == (
        8,
        0.002,
        "step",
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("roundz=3", "roundz: unknown key. Did you mean 'rounds'"),
        ("synthetic.generator.epoch=3", "Did you mean 'epochs'"),
        ("rounds=0", "rounds: Input should be greater than 0"),
        ("rounds", "Write KEY=VALUE"),
        ("synthetic.source=folder", "synthetic.folder=DIR"),
        ("network.backbone=hf-hub:someone/model", "network.backbone"),
        ("name=../elsewhere", "name: String should match"),
    ],
)
def test_a_wrong_key_is_named_with_its_remedy(change, message):
    with pytest.raises(InputError, match=message):
        load_study("breast-ultrasound", [change])


def test_differences_list_what_changes_the_result_and_nothing_else():
    changed = load_study("breast-ultrasound", ["split.fold=1", "federation.deadline=5"])
    assert changed.differences(load_study("breast-ultrasound")) == ["split.fold was 0, now 1"]
