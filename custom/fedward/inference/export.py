"""A finished model as an ONNX file or a MONAI bundle. Resizing, translation and calibration go with it."""

import json
import logging
import tempfile
import warnings
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter

from fedward import __version__
from fedward.config.reader_versions import FIRST_READER
from fedward.config.site_settings import Crop
from fedward.errors import FedwardError, InputError
from fedward.inference.model import Model
from fedward.inference.network import Network
from fedward.intake.images.reader import read_image
from fedward.intake.images.scan import Reading
from fedward.storage.files import atomic_path, has_mark, write_json, write_text

TOLERANCE = 1e-4
INPUT = "Whole grey levels from 0 to 255, upright and cropped to the scan, as `fedward site preview --model MODEL_DIR` saves them"
WARNING = "Research software, not a medical device. Do not use it to diagnose or treat anyone."


class _Answers(torch.nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.network.answer(image)


def export_onnx(model: Model, out: Path) -> None:
    """The file is kept only if onnxruntime gives the model's own answer on a trial image."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError(
            "ONNX export needs three more packages. Install them with: pip install 'fedward[onnx]'"
        )
    import onnxruntime

    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"Give --out a file name that ends in .onnx, not {out}.")
    if out.exists() and not has_mark(out, WARNING.encode()):
        raise InputError(
            f"{out} is not an earlier export, and would be replaced. Give another file with --out."
        )
    network, free = model.network.cpu(), torch.export.Dim.DYNAMIC
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Answers(network).eval(),
            (torch.zeros(2, 1, 300, 400),),
            input_names=["image"],
            output_names=["probabilities", *["no_lesion"] * (model.decision.no_lesion_below is not None)],
            dynamic_shapes=({0: free, 2: free, 3: free},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update({name: json.dumps(value) for name, value in _facts(model).items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    trial = np.random.default_rng(0).integers(0, 256, (9, 7), np.uint8).repeat(37, axis=0).repeat(31, axis=1)
    with atomic_path(out) as scratch, torch.no_grad():
        program.save(scratch, external_data=False)
        session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        found = session.run(None, {"image": trial[None, None].astype(np.float32)})[0]
        levels = torch.tensor(model.network_input(trial, trial.shape))[None, None].float()
        if not (gap := np.abs(found - network.answer_at_size(levels)[0].numpy()).max()) <= TOLERANCE:
            raise FedwardError(
                f"onnxruntime's answer differs from the model's by {gap:.2g}. Use --format monai-bundle."
            )


def export_bundle(model: Model, out: Path) -> None:
    """MONAI reads weights only from torch's own file format. It holds tensors alone, and fedward never reads it."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists already. Give a new or empty folder with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".bundle-") as scratch:
        folder = Path(scratch) / "bundle"
        with atomic_path(folder / "models" / "model.pt") as weights, weights.open("wb") as file:
            torch.save(dict(model.network.cpu().state_dict()), file)
        write_json(folder / "configs" / "metadata.json", _metadata(model))
        write_json(folder / "configs" / "inference.json", _inference(model))
        # monai.bundle.load looks for the network here unless it is told otherwise.
        write_json(folder / "configs" / "train.json", {"network_def": _inference(model)["network_def"]})
        write_text(folder / "docs" / "README.md", _readme(model))
        write_text(folder / "LICENSE", "The consortium that trained this model sets the terms of its use.\n")
        folder.replace(out)


def read_tensor(path: str, reader: int = FIRST_READER, crop: Any = "auto") -> torch.Tensor:
    """A bundle's preprocessing: a file to (1, H, W). MONAI's own LoadImage would transpose it.

    The bundles of release 0.1 name no reader.
    """
    reading = Reading(reader, TypeAdapter(Crop).validate_python(crop))
    return torch.tensor(read_image(Path(path), reading))[None].float()


def _facts(model: Model) -> dict[str, Any]:
    return {
        "classes": model.classes,
        "threshold": model.threshold,
        "input": INPUT,
        "reader": model.reading.version,
        "fedward": __version__,
        "use": WARNING,
    }


def _inference(model: Model) -> dict[str, Any]:
    weights = "torch.load(@bundle_root + '/models/model.pt', weights_only=True)"
    return {
        "imports": ["$import torch"],
        "bundle_root": ".",
        "images": [],
        "network_def": {"_target_": f"{Network.__module__}.Network", **model.settings},
        "preprocessing": {
            "_target_": f"{__name__}.read_tensor",
            "_mode_": "callable",
            "reader": model.reading.version,
            "crop": model.reading.crop,
        },
        "initialize": [f"$@network_def.load_state_dict({weights})", "$@network_def.requires_grad_(False)"],
        "probabilities": "$[@network_def(@preprocessing(image)[None])[0].tolist() for image in @images]",
        "run": ["$print(*zip(@images, @probabilities), sep='\\n')"],
    }


def _metadata(model: Model) -> dict[str, Any]:
    def tensor(kind: str, names: tuple[str, ...], shape: list[str], highest: int) -> dict[str, Any]:
        channels = {"num_channels": len(names), "channel_def": dict(enumerate(names))}
        layout = {
            "spatial_shape": shape,
            "dtype": "float32",
            "value_range": [0, highest],
            "is_patch_data": False,
        }
        return {
            "type": kind,
            "format": "magnitude" if shape else "classification",
            "modality": "n/a",
            **channels,
            **layout,
        }

    return {
        "schema": "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json",
        "version": "1.0.0",
        "monai_version": version("monai"),
        "pytorch_version": version("torch"),
        "numpy_version": version("numpy"),
        "required_packages_version": {"fedward": __version__},
        "name": model.card.study.name,
        "task": "Image classification",
        "description": f"{' or '.join(model.classes)}, from one grey image. {INPUT}.",
        "authors": "The consortium that trained it",
        "copyright": "The consortium that trained it",
        "intended_use": WARNING,
        "threshold": model.threshold,
        "network_data_format": {
            "inputs": {"image": tensor("image", ("grey",), ["*", "*"], 255)},
            "outputs": {"pred": tensor("probabilities", model.classes, [], 1)},
        },
    }


def _readme(model: Model) -> str:
    rule = (
        f"the last class from a probability of {model.threshold:.4f}"
        if len(model.classes) == 2
        else "the likeliest"
    )
    no_lesion = (
        " The second result of its method `answer` says where it finds no lesion, and so gives no verdict."
    )
    no_lesion *= model.decision.no_lesion_below is not None
    return (
        f"# {model.card.study.name}\n\n{WARNING}\n\nIt needs fedward installed. The network takes (B, 1, H, W) at any size, "
        f"and gives a calibrated probability for each of: {', '.join(model.classes)}. Predict {rule}.{no_lesion}\n\n"
        "```sh\npython -m monai.bundle run --config_file configs/inference.json --images \"['scan.dcm']\"\n```\n"
    )
