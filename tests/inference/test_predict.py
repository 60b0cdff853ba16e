import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import recall_score, roc_auc_score

from fedward.inference import Prediction, load_model
from fedward.inference.batch import overlay
from fedward.metrics.feature_distances import distances_from, is_unfamiliar, reference_images
from fedward.metrics.summaries import FeatureStats
from fedward.synthetic.phantom.exports import write_phantom_hospital
from support.exports import capture, save, speckle, with_flow
from support.studies import make_site, results_of, rows_of


@pytest.mark.parametrize("kind", ["unbroken", "harmonised"])
def test_predictions_on_a_sites_test_images_give_the_reported_figures(cli, request, kind, exports, tmp_path):
    out = request.getfixturevalue(kind)
    site = out.parent / "sites" / "site-2"
    assert (
        cli("predict", out / "model", exports["site-2"], "--out", tmp_path / "p.csv", "--site", site)[0] == 0
    )
    said = {row["image"]: row for row in rows_of(tmp_path / "p.csv")}
    assert len(said) == 36  # and no mask
    tested = [row for row in rows_of(site / "cohort.csv") if row["split"] == "test"]
    truth = np.array([row["label"] == "malignant" for row in tested])
    scores = np.array([float(said[row["image"]]["probability"]) for row in tested])
    reported = results_of(out)["test"]["sites"]["site-2"]
    assert roc_auc_score(truth, scores) == pytest.approx(reported["auc"])
    assert np.square(scores - truth).mean() == pytest.approx(reported["brier"], abs=1e-6)
    assert (
        recall_score(truth, [said[row["image"]]["prediction"] == "malignant" for row in tested])
        == reported["sensitivity"]
    )


def test_a_bad_file_gets_an_error_and_the_rest_go_on(cli, unbroken, exports, tmp_path):
    folder = tmp_path / "images"
    (folder / "sub").mkdir(parents=True)
    for name in ("=1+1.png", "sub/=1+1.png"):
        shutil.copy(exports["site-1"] / "images" / "phantom-0000.png", folder / name)
    (folder / "broken.png").write_text("no picture")
    status, said = cli("predict", unbroken, folder, "--out", tmp_path / "p.csv", "--saliency", tmp_path / "s")
    assert (status, "1 files could not be read" in said) == (0, True)
    first, broken, second = rows_of(tmp_path / "p.csv")
    assert (first["image"], first["error"]) == ("'=1+1.png", "")
    assert float(first["probability"]) == pytest.approx(float(second["probability"]))
    assert (broken["probability"], broken["prediction"], "damaged" in broken["error"]) == ("", "", True)
    assert [Image.open(path).size for path in (tmp_path / "s").iterdir()] == [(160, 160)] * 2


def test_dicom_files_of_one_picture_get_one_answer(unbroken, shared_data):
    names = ("OBXXXX1A", "RG2_JPLY", "OBXXXX1A_expb")
    one, damaged, other = load_model(unbroken / "model").predict(
        *(next(shared_data.glob(f"dicom/*/{n}.dcm")) for n in names)
    )
    assert one.probability == pytest.approx(other.probability) and sum(
        one.probabilities.values()
    ) == pytest.approx(1)
    assert damaged.error and damaged.probability is None


def test_a_harmonised_model_needs_a_translator_which_a_later_hospital_can_fit(cli, harmonised, tmp_path):
    export = write_phantom_hospital(tmp_path / "export", 4, patients=30)
    site, words = (
        make_site(tmp_path / "late", export),
        ["predict", harmonised / "model", export, "--out", tmp_path / "p.csv"],
    )
    status, said = cli(*words)
    assert (status, "--site" in said) == (2, True)
    status, said = cli(*words, "--site", site)
    assert (status, "fedward site harmonise" in said, (tmp_path / "p.csv").exists()) == (2, True, False)
    assert cli("site", "harmonise", site, harmonised / "model")[0] == cli(*words, "--site", site)[0] == 0
    assert not (site / "ledger.jsonl").exists()


def test_a_damaged_model_is_refused(cli, unbroken, exports, tmp_path):
    weights = shutil.copytree(unbroken / "model", tmp_path / "model") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"1234")
    status, said = cli("predict", weights.parent, exports["site-1"], "--out", tmp_path / "p.csv")
    assert (status, "damaged" in said) == (2, True)


def test_only_images_unlike_every_sites_are_flagged():
    random, reference = np.random.default_rng(0), np.eye(64)[0]

    def at(angle):
        vectors = (
            np.cos(angle) * reference + np.sin(angle) * np.eye(64)[1] + random.normal(0, 0.02, (200, 64))
        )
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    sites = [FeatureStats(**dict(distances_from(reference, at(angle)[:30]))) for angle in (0.6, 0.9)]
    shares = [is_unfamiliar(at(angle), sites, reference).mean() for angle in (0, 0.6, 0.9, 1.3)]
    assert shares == pytest.approx([1, 0, 0, 1], abs=0.02)


def test_the_model_holds_no_vector_of_any_sites_images(unbroken):
    card = load_model(unbroken).card
    assert [site.centre for site in card.familiar] == [None] * 3
    network = load_model(unbroken).network
    drawn = torch.from_numpy(reference_images(card.study.network.input_size))[:, None].float()
    np.testing.assert_allclose(card.reference, network.examine(drawn).embeddings.mean(0).detach(), atol=1e-4)


def test_a_scan_is_predicted_whatever_its_name_and_masks_are_counted(cli, unbroken, exports, tmp_path):
    names = ["GT/IM1.png", "IM1.png", "left.png", "left_tumor.png"]
    (tmp_path / "scans" / "GT").mkdir(parents=True)
    for number, name in enumerate(names):
        shutil.copy(exports["site-1"] / f"images/phantom-000{number}.png", tmp_path / "scans" / name)
    shutil.copy(exports["site-1"] / "images/phantom-0002_mask.png", tmp_path / "scans/left_mask.png")
    status, said = cli("predict", unbroken, tmp_path / "scans", "--out", tmp_path / "p.csv")
    assert (status, "Skipped 1 masks" in said) == (0, True)
    assert [row["image"] for row in rows_of(tmp_path / "p.csv") if row["prediction"]] == names


def test_a_screen_capture_gets_its_scans_answer_and_a_doppler_image_gets_none(unbroken, tmp_path):
    scan = speckle(0, (300, 330))
    files = [save(tmp_path / f"{at}.png", it) for at, it in enumerate((scan, capture(scan), with_flow(scan)))]
    plain, captured, doppler = load_model(unbroken).predict(*files)
    assert captured.probability == pytest.approx(plain.probability, abs=1e-6)
    assert doppler.probability is None and doppler.error.startswith("not a plain scan: colour Doppler")


def test_an_overlay_leaves_out_the_padding():
    saliency = np.zeros((8, 8), np.float32)
    saliency[2:4] = 1  # the lower half of a picture that fills the upper half of the square
    red = np.asarray(
        overlay(np.zeros((50, 100), np.uint8), Prediction(None, saliency=saliency), padded=True)
    )[:, 50, 0]
    assert not red[:15].any() and red[35:42].min() > 100
