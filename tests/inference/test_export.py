import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fedward.classifier.resizing import resize_8_bit
from fedward.inference import load_model
from fedward.inference.export import WARNING
from fedward.intake.images import pixels
from fedward.intake.images.reader import network_input
from fedward.storage.files import has_mark
from support.ensembles import ENSEMBLE
from support.environments import ROOT
from support.exports import capture, save
from support.federations import Tapped, run
from support.studies import tiny_study


@given(st.integers(1, 500), st.integers(8, 500), st.sampled_from([64, 154, 256]))
def test_the_exported_resizing_is_pillows_to_the_last_grey_level(height, width, size):
    image = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    assert np.array_equal(
        resize_8_bit(torch.from_numpy(image)[None, None], size)[0, 0], pixels.resize(image, size, size)
    )


@given(st.integers(1, 500), st.integers(8, 500), st.sampled_from([64, 154, 256]))
def test_the_exported_padding_is_intakes_to_the_last_grey_level(height, width, size):
    image = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    plane = resize_8_bit(torch.from_numpy(image)[None, None], 256)
    assert np.array_equal(
        resize_8_bit(plane, size, shape=image.shape)[0, 0], network_input(image, size, shape=image.shape)
    )


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory, _checked_sites, exports):
    """It keeps proportions, and has a cut-off that dismisses some images and not others."""
    folder = tmp_path_factory.mktemp("ensemble")
    shutil.copytree(_checked_sites, folder / "sites")
    run(tiny_study(*ENSEMBLE, "rounds=2"), Tapped({"site-2": folder / "sites/site-2"}), folder / "out")
    model, images = load_model(folder / "out"), [np.array(image) for image in odd_sizes(exports)]
    levels = torch.tensor(np.stack([model.network_input(it, it.shape) for it in images]))[:, None].float()
    card = folder / "out/model/model.json"
    content = json.loads(card.read_text())
    content["decision"]["no_lesion_below"] = (
        model.network.examine(levels).presence.sort()[0][:2].mean().item()
    )
    card.write_text(json.dumps(content))
    return folder / "out"


def odd_sizes(exports):
    sizes = enumerate([(160, 97), (411, 630), (256, 256)])
    return [
        Image.open(exports["site-2"] / "images" / f"phantom-000{at}.png").resize(size) for at, size in sizes
    ]


@pytest.fixture(params=["ensemble", "harmonised"])
def case(request, exports, tmp_path):
    """The words that name a model, some files that are not square, and its probabilities for them."""
    out = request.getfixturevalue(request.param)
    site, files = out.parent / "sites" / "site-2", [tmp_path / f"{n}.png" for n in range(3)]
    for file, image in zip(files, odd_sizes(exports), strict=True):
        image.save(file)
    expected = [list(one.probabilities.values()) for one in load_model(out, site=site).predict(*files)]
    return [out / "model", "--site", site], files, expected


@pytest.mark.slow
def test_onnxruntime_matches_predict(cli, case, tmp_path):
    model, files, expected = case
    (tmp_path / "other.onnx").write_text("another program's model")
    assert cli("export", *model, "--format", "onnx", "--out", tmp_path / "other.onnx")[0] == 2
    assert cli("export", *model, "--format", "onnx", "--out", tmp_path / "m.onnx")[0] == 0
    assert has_mark(tmp_path / "m.onnx", WARNING.encode())  # so the next export may replace it
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    found = [
        session.run(None, {"image": np.array(Image.open(f), np.float32)[None, None]})[0][0] for f in files
    ]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    if "ensemble" in str(model[0]):
        said = [
            session.run(["no_lesion"], {"image": np.array(Image.open(f), np.float32)[None, None]})[0][0]
            for f in files
        ]
        assert (
            said == [it.prediction == "no lesion" for it in load_model(model[0]).predict(*files)]
            and sum(said) == 1
        )
    assert "malignant" in session.get_modelmeta().custom_metadata_map["classes"]
    assert str(ROOT).encode() not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.slow
def test_monais_loader_and_runner_match_predict(cli, case, tmp_path):
    from monai import bundle

    model, files, expected = case
    assert cli("export", *model, "--format", "monai-bundle", "--out", tmp_path / "b")[0] == 0
    network = bundle.load("b", bundle_dir=tmp_path, device="cpu")
    found = [
        network(torch.tensor(np.array(Image.open(f), np.float32))[None, None])[0].tolist() for f in files
    ]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    scan = Image.open(files[0]).resize((330, 300))
    files[0] = save(
        tmp_path / "screen.png", capture(np.asarray(scan))
    )  # the bundle crops it, as predict does
    expected[0] = list(next(load_model(model[0], site=model[2]).predict(files[0])).probabilities.values())
    config = str(tmp_path / "b" / "configs" / "inference.json")
    workflow = bundle.create_workflow(
        config_file=config, bundle_root=str(tmp_path / "b"), images=list(map(str, files))
    )
    np.testing.assert_allclose(workflow.parser.get_parsed_content("probabilities"), expected, atol=1e-5)
    assert cli("export", *model, "--format", "monai-bundle", "--out", tmp_path / "b")[0] == 2
