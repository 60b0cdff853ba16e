import json
import shutil

import pytest
from PIL import Image

from fedward.config.presets import load_study
from fedward.config.study import StudyConfig
from fedward.experiments.run import as_it_began
from fedward.synthetic.phantom.exports import write_phantom_hospital
from support.studies import outcome_of, results_of, rows_of, set_options, site_options, weights_digest


@pytest.fixture
def run(cli, tmp_path):
    def call(folders, *changes, study="breast-ultrasound", out=tmp_path / "out"):
        return cli(
            "run", study, *site_options(folders), "--out", out, "--via", "local", *set_options(*changes)
        )

    return call


def test_data_folders_are_prepared_trained_and_then_found_done(run, exports, tmp_path, unbroken):
    status, said = run(exports)
    assert status == 0, said
    assert weights_digest(tmp_path / "out") == weights_digest(unbroken)
    assert "site-1: table: labels.csv; images: column 'image'; labels: column 'label'" in said
    assert (tmp_path / "out" / "sites" / "site-1" / "cohort.csv").exists()
    assert f"{results_of(tmp_path / 'out')['test']['mean_auc']:.3f}" in said
    status, said = run(exports)
    assert (status, "Training" in said) == (0, False)


def test_a_finished_run_refuses_other_keys_and_other_data(run, exports, tmp_path):
    mine = {"a": shutil.copytree(exports["site-1"], tmp_path / "a")}
    assert run(mine)[0] == 0
    cohort = (tmp_path / "out" / "sites" / "a" / "cohort.csv").read_bytes()
    status, said = run(mine, "split.fold=1")
    assert (status, "split.fold was 0, now 1" in said) == (2, True)
    assert (tmp_path / "out" / "sites" / "a" / "cohort.csv").read_bytes() == cohort
    (mine["a"] / "images" / "phantom-0003.png").unlink()
    status, said = run(mine)
    assert (status, "the cohort at a differs" in said) == (2, True)


def test_results_from_elsewhere_are_neither_taken_for_ours_nor_replaced(run, sites, tmp_path, unbroken):
    out = shutil.copytree(unbroken, tmp_path / "out", ignore=shutil.ignore_patterns("study.json"))
    status, said = run(sites, "seed=1")
    assert (status, "no study.json" in said) == (2, True)
    assert outcome_of(out) == outcome_of(unbroken)


def test_a_missing_folder_is_named(run, tmp_path):
    status, said = run({"north": tmp_path / "nowhere"})
    assert (status, "nowhere does not exist. Check the path" in said) == (2, True)


def test_an_unreadable_image_is_named_and_left_out(run, exports, tmp_path):
    export = shutil.copytree(exports["site-1"], tmp_path / "export")
    (export / "images" / "phantom-0002.png").write_bytes(b"not a picture")
    status, said = run({"north": export})
    assert (status, "phantom-0002.png" in said) == (0, True)


def test_a_site_with_one_class_is_named_with_the_remedy(run, exports, tmp_path):
    export = shutil.copytree(exports["site-1"], tmp_path / "export")
    (export / "labels.csv").write_text((export / "labels.csv").read_text().replace("malignant", "benign"))
    status, said = run({"north": export, "south": exports["site-2"]})
    assert status == 2
    assert all(words in said for words in ("Site north", "only one class", "Add images of"))
    status, said = run({"101": export, "south": exports["site-2"]}, "evaluation.only=101", "rounds=1")
    assert status == 0, said
    tested = results_of(tmp_path / "out")["test"]["sites"]["101"]
    assert (tested["images"], tested["auc"], tested["specificity"]) == (30, None, tested["accuracy"])


def test_a_run_beside_a_hospitals_site_folder_leaves_its_policy_alone(cli, run, exports, tmp_path):
    site = tmp_path / "sites" / "north"
    cli("site", "init", site, "--from", exports["site-3"], "--classes", "benign,malignant")
    before = (site / "site.yaml").read_text()
    assert run({"north": exports["site-3"]}, "rounds=1", out=tmp_path)[0] == 0
    assert (site / "site.yaml").read_text() == before


@pytest.mark.parametrize("name", ["report.html", "results.json", "model/notes.txt"])
def test_a_run_replaces_no_file_of_another_program(run, sites, tmp_path, name):
    (path := tmp_path / "out" / name).parent.mkdir(parents=True)
    path.write_text("{}")
    status, said = run(sites)
    assert (status, "would be replaced" in said, path.read_text()) == (2, True, "{}")


@pytest.mark.slow
def test_running_again_mends_whatever_is_damaged(run, sites, tmp_path, unbroken):
    out = shutil.copytree(unbroken, tmp_path / "out")
    for name in (
        "model/weights.safetensors",
        "model/model.json",
        "results.json",
        "resamples.arrays",
        "report.html",
    ):
        (out / name).write_bytes((unbroken / name).read_bytes()[:100])
        assert run(sites)[0] == 0
        assert (out / name).stat().st_size > 100 and outcome_of(out) == outcome_of(unbroken)


def test_two_sites_that_hold_the_same_picture_are_refused(run, exports, tmp_path):
    south = shutil.copytree(exports["site-2"], tmp_path / "south")
    Image.open(exports["site-1"] / "images/phantom-0005.png").resize((200, 200)).save(
        south / "images/phantom-0000.png"
    )
    status, said = run({"north": exports["site-1"], "south": south})
    assert (status, "images/phantom-0005.png is images/phantom-0000.png" in said) == (2, True)


def test_a_model_is_not_tested_on_its_training_images_when_the_export_has_grown(cli, run, exports, tmp_path):
    export = shutil.copytree(exports["site-3"], tmp_path / "export")
    assert run({"north": export}, "rounds=1")[0] == 0
    held_out = sum(row["split"] == "test" for row in rows_of(tmp_path / "out/sites/north/cohort.csv"))
    (export / "labels.csv").unlink()
    write_phantom_hospital(export, 2, patients=45)  # the same 42, and three more

    def test(model, name):
        out = tmp_path / f"{model.name}-{name}"
        return *cli("run", model, "--site", f"{name}={export}", "--out", out, "--via", "local"), out

    for name in ("north", "renamed"):
        found = results_of(test(tmp_path / "out/model", name)[2])["test"]["sites"][name]
        assert (found["images"], found["held_out"]) == (held_out + 3, True)
    # Away from its run, nothing says who trained it.
    moved = shutil.copytree(tmp_path / "out/model", tmp_path / "far/away")
    status, said, _ = test(moved, "north")
    assert (status, "no record of which patients" in said) == (1, True)
    status, said, out = test(moved, "renamed")
    assert (status, "unchecked at renamed" in said) == (0, True)
    assert "it is unchecked whether any test patient did" in (out / "report.html").read_text()


def test_small_hospitals_are_told_that_the_threshold_is_unsure_and_still_find_their_cancers(
    cli, run, tmp_path
):
    for index, name in enumerate(("north", "south")):
        export = write_phantom_hospital(tmp_path / "exports" / name, index, patients=60)
        cli("site", "init", tmp_path / name, "--from", export, "--classes", "benign,malignant")
    status, said = run({name: tmp_path / name for name in ("north", "south")}, "synthetic.source=none")
    results, needs = results_of(tmp_path / "out"), "That needs 19 malignant patients"
    assert (status, needs in said, needs in results["notes"][0]) == (0, True, True)
    assert (
        needs in (tmp_path / "out/report.html").read_text().partition('id="answer"')[2].partition("</div>")[0]
    )
    assert any(note.startswith("north has too few validation patients") for note in results["notes"])
    cli("predict", tmp_path / "out", tmp_path / "exports/north", "--out", tmp_path / "p.csv")
    said = {row["image"]: row["prediction"] for row in rows_of(tmp_path / "p.csv")}
    cancers = [
        row
        for row in rows_of(tmp_path / "north/cohort.csv")
        if (row["label"], row["split"]) == ("malignant", "test")
    ]
    assert sum(said[row["image"]] == "malignant" for row in cancers) >= 0.85 * len(cancers)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["roundz=3"], "Did you mean 'rounds'"),
        (["network.backbone=resnet9000"], "timm has no model 'resnet9000'"),
        (["network.backbone=vgg11", "network.image_size=16"], "cannot take images of 16 px"),
        (["synthetic.source=folder", "synthetic.folder=nowhere"], "fedward generate"),
        (["evaluation.only=site-9"], "evaluation.only names site-9"),
        (["label_fraction=20"], "label_fraction"),
        (["federation.quorum=7"], "with only 3 sites"),
    ],
)
@pytest.mark.slow
def test_a_wrong_study_is_explained_and_can_be_mended_in_place(run, sites, changes, message):
    status, said = run(sites, *changes)
    assert (status, message in said) == (2, True), said
    assert run(sites, "rounds=1")[0] == 0


@pytest.mark.slow
def test_a_generated_pool_feeds_a_study_whose_sites_release_no_image(cli, run, sites, tmp_path):
    assert (
        cli("generate", "breast-ultrasound", *site_options(sites), "--out", tmp_path / "g", *set_options())[0]
        == 0
    )
    pool = tmp_path / "g" / "pool"
    status, said = run(sites, "synthetic.source=folder", f"synthetic.folder={pool}", "split.fold=1")
    assert (status, "has seen this study's test images" in said) == (2, True)
    assert run(sites, "synthetic.source=folder", f"synthetic.folder={pool}")[0] == 0
    synthetic = results_of(tmp_path / "out")["synthetic"]
    assert synthetic["pool_size"] == len(list(pool.glob("*/*.png"))) > 0
    assert synthetic["server_steps"] == 6
    assert "samples" not in (sites["site-1"] / "ledger.jsonl").read_text()
    assert not any("unchecked" in note for note in results_of(tmp_path / "out")["notes"])
    status, said = run(
        sites,
        "synthetic.source=folder",
        f"synthetic.folder={pool}",
        "evaluation.only=site-1",
        out=tmp_path / "guest",
    )
    assert (status, "images that site-1 may now test on" in said) == (2, True)


def test_a_study_of_the_first_release_keeps_its_recipe_unless_the_user_changes_it(tmp_path):
    earlier, said = StudyConfig(name="breast-ultrasound", rounds=5), []
    (tmp_path / "study.json").write_text(
        json.dumps({"format_version": 1, "study": earlier.model_dump(mode="json")})
    )
    assert as_it_began(load_study("breast-ultrasound", ["rounds=5"]), tmp_path, said.append) == earlier
    changed = load_study("breast-ultrasound", ["rounds=6"])
    assert (as_it_began(changed, tmp_path, said.append), len(said)) == (changed, 1)
