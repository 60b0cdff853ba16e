import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

from fedward.inference.batch import overlay
from fedward.inference.model import Prediction, load_model
from support.exports import CLASSES, save, speckle
from support.studies import PHANTOMS, make_site, results_of, rows_of, set_options

FINDS = (*PHANTOMS, "rounds=2", "network.finds_lesions=true", "network.train_blocks=0")


def export_with_normal_scans(root, first):
    for number in range(first, first + 54):
        name, picture = (*CLASSES, "normal")[number % 3], speckle(number)
        if name != "normal":
            mask = np.zeros_like(picture)
            mask[30:66, 40:90] = 255
            picture[mask > 0] //= 2 + number % 3
            save(root / name / f"{number}_mask.png", mask)
        save(root / name / f"{number}.png", picture)
    return root


@pytest.mark.slow
def test_every_arm_trains_with_normal_scans_and_no_lesion_is_the_same_answer_everywhere(cli, tmp_path):
    sites = {
        name: make_site(
            tmp_path / name, export_with_normal_scans(tmp_path / f"{name}-export", first), min_patients=2
        )
        for name, first in (("north", 0), ("south", 100))
    }
    words = [
        *(f"--site={name}={folder}" for name, folder in sites.items()),
        *set_options(*FINDS, "evaluation.min_cell=2"),
    ]
    arms = ["--arms", "alone,centralised,leave-one-out", "--folds", 1, "--via", "local"]
    status, said = cli("compare", "breast-ultrasound", *words, *arms, "--out", tmp_path / "arms")
    assert status == 0, said
    trained = tmp_path / "arms" / "runs" / "fold0-seed0" / "centralised"
    assert "never answers 'no lesion'" in " ".join(results_of(trained)["notes"])  # with so few cancers

    # The same model with a cut-off that is bound to dismiss some cancers.
    model = shutil.copytree(trained / "model", tmp_path / "model")
    card = json.loads((model / "model.json").read_text())
    card["decision"]["no_lesion_below"] = median_presence(model, tmp_path / "north-export" / "malignant")
    (model / "model.json").write_text(json.dumps(card))
    assert (
        cli("run", model, f"--site=north={sites['north']}", "--via", "local", "--out", tmp_path / "test")[0]
        == 0
    )
    assert cli("predict", model, tmp_path / "north-export", "--out", tmp_path / "p.csv")[0] == 0

    figures = results_of(tmp_path / "test")["test"]["sites"]["north"]
    (home,) = (sites["north"] / "studies").glob("*-evaluation")
    rows, predicted = (
        rows_of(home / "predictions.csv"),
        {row["image"]: row for row in rows_of(tmp_path / "p.csv")},
    )
    assert [row["prediction"] for row in rows] == [predicted[row["image"]]["prediction"] for row in rows]
    dismissed = [row for row in rows if (row["label"], row["prediction"]) == ("malignant", "no lesion")]
    assert len(dismissed) == figures["lesions"]["malignant"]["dismissed"] > 0
    assert {row["outcome"] for row in dismissed} == {"missed"}
    scores = [float(predicted[row["image"]]["probability"]) for row in rows]
    assert figures["auc"] == pytest.approx(
        roc_auc_score([row["label"] == "malignant" for row in rows], scores)
    )
    assert figures["lesions"]["normal"]["images"] == figures["flow"]["normal_scans"]
    assert figures["lesions"]["outlined"] == len(rows)
    assert "And when there is no lesion?" in (tmp_path / "test" / "report.html").read_text()


def median_presence(model, folder):
    loaded = load_model(model)
    pictures = [np.asarray(Image.open(path)) for path in folder.glob("*[0-9].png")]
    levels = torch.tensor(np.stack([loaded.network_input(it, it.shape) for it in pictures]))[:, None].float()
    return float(loaded.network.examine(levels).presence.detach().quantile(0.5))


def test_an_overlay_draws_a_line_around_the_lesion_and_nothing_without_one():
    grey, patches = np.full((80, 160), 100, np.uint8), np.full((8, 8), -4, np.float32)
    patches[2:4, 2:6] = 4

    def drawn(prediction, outline):
        one = Prediction(None, prediction=prediction, saliency=np.ones((8, 8), np.float32), outline=outline)
        return np.asarray(overlay(grey, one, padded=False))[..., 0] != 100

    line = drawn("benign", patches)
    assert np.flatnonzero(line[30]).tolist() == [38, 39, 120, 121]
    assert np.flatnonzero(line[:, 80]).tolist() == [18, 19, 40, 41]
    assert not drawn("no lesion", None).any() and drawn("benign", None).all()
