import shutil

from fedward.storage.model_folder import open_study
from fedward.synthetic.phantom.exports import write_phantom_hospital
from support.federations import Tapped, run
from support.studies import change_site, figures_at, make_site, results_of, tiny_study, weights_digest


def test_a_site_that_only_evaluates_releases_figures_alone_and_changes_no_weight(sites, tmp_path):
    change_site(sites["site-3"], release={"allow": ["metrics"]})
    results = run(tiny_study("evaluation.only=site-3", "rounds=1"), Tapped(sites), tmp_path / "three")
    run(tiny_study("rounds=1"), Tapped({n: sites[n] for n in ("site-1", "site-2")}), tmp_path / "two")
    assert weights_digest(tmp_path / "three") == weights_digest(tmp_path / "two")
    assert results["decision"] == results_of(tmp_path / "two")["decision"]
    assert results["test"]["sites"]["site-3"]["images"] == 42  # all of them


def test_a_finished_model_is_tested_on_all_of_a_new_site_and_never_on_what_it_learned(
    sites, unbroken, tmp_path
):
    new = make_site(
        tmp_path / "new", write_phantom_hospital(tmp_path / "export", 3, patients=20), allow=["metrics"]
    )
    renamed = shutil.copytree(sites["site-1"], tmp_path / "renamed")
    federation = Tapped({"new": new, "renamed": renamed})
    results = run(open_study(str(unbroken / "model")), federation, tmp_path / "out")
    assert [request.kind for request in federation.requests] == ["check", "store", "evaluate"]
    assert results["test"]["sites"]["new"]["images"] == 20
    assert figures_at("renamed", results) == figures_at("site-1", results_of(unbroken))
    assert str(unbroken) not in (tmp_path / "out" / "results.json").read_text()


def test_a_new_site_fits_a_translator_to_test_a_harmonised_model(harmonised, tmp_path):
    new = make_site(tmp_path / "new", write_phantom_hospital(tmp_path / "export", 4, patients=30))
    results = run(open_study(str(harmonised)), Tapped({"new": new}), tmp_path / "out")
    assert results["harmonisation"]["sites"]["new"]["translated"]
    assert results["test"]["sites"]["new"]["images"] == 10  # its translator has seen the rest
