import pytest

from fedward.config.presets import PRESETS, load_study
from fedward.errors import InputError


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
        ("rounds=-1", "rounds: Input should be greater than or equal to 0"),
        ("classes=normal,pneumonia", "phantoms show benign and malignant breast masses"),
        ("privacy.epsilon=3", "Use the preset breast-ultrasound-private"),
        ("synthetic.site_share=0.3", "phantoms would do harm there"),
        ("network.head=probe", "network.head=probe needs"),
        ("rounds", "Write KEY=VALUE"),
        ("synthetic.source=folder", "synthetic.folder=DIR"),
        ("network.backbone=hf-hub:someone/model", "network.backbone"),
        ("training.epochs=1000000000", "training.epochs: the limit is 1,000"),
        ("synthetic={source: federated, generator: {dit: {width: 1152, depth: 28}}}", "past the limit"),
        ("training={epochs: 1, epochs: 2}", "Cannot read the value"),
        ("name=../elsewhere", "name: String should match"),
    ],
)
def test_a_wrong_key_is_named_with_its_remedy(change, message):
    with pytest.raises(InputError, match=message):
        load_study("breast-ultrasound", [change])


def test_differences_list_what_changes_the_result_and_nothing_else():
    changed = load_study("breast-ultrasound", ["split.fold=1", "federation.deadline=5"])
    assert changed.differences(load_study("breast-ultrasound")) == ["split.fold was 0, now 1"]


@pytest.mark.parametrize("name", ["2024", "007", "1.10", "no", "2024-01-31"])
def test_a_name_stays_as_it_was_typed(name, tmp_path):
    changes = [
        f"name={name}",
        f"evaluation.only={name}",
        f"classes={name},b",
        "synthetic.source=none",
        f"label_fraction={{{name}: 0.5}}",
    ]
    study = load_study("breast-ultrasound", changes)
    assert (study.name, study.evaluation.only, study.classes, study.label_fraction) == (
        name,
        (name,),
        (name, "b"),
        {name: 0.5},
    )
    (tmp_path / "study.yaml").write_text(f"name: {name}\nevaluation:\n  only: [{name}]")
    assert load_study(str(tmp_path / "study.yaml")).evaluation.only == (name,)


def test_samples_are_judged_by_a_pretrained_network_even_if_the_classifier_is_not():
    assert load_study("breast-ultrasound", ["network.pretrained=false"]).screen_network.pretrained


def test_a_change_to_an_added_key_names_the_value_that_undoes_it():
    earlier = load_study("breast-ultrasound")
    changed = load_study("breast-ultrasound", ["synthetic.phantom.count=64"])
    assert changed.differences(earlier) == ["synthetic.phantom.count was 2048, now 64"]
