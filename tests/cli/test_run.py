import shutil

import pytest

from support.studies import outcome_of, results_of, set_options, site_options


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
    assert outcome_of(tmp_path / "out")[2].keys() == outcome_of(unbroken)[2].keys()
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
def test_a_wrong_study_is_explained_and_can_be_mended_in_place(run, sites, changes, message):
    status, said = run(sites, *changes)
    assert (status, message in said) == (2, True), said
    assert run(sites, "rounds=1")[0] == 0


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
