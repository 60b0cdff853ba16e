"""A run's model as delivered: python benchmarks/delivery.py RUN_DIR SITE_NAME SITE_DIR OTHER_IMAGES ...

Predicts the site's test images, sets both exports beside that, and counts the images flagged in other folders.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from monai import bundle
from sklearn.metrics import roc_auc_score

from fedward.config.site_settings import load_site_config
from fedward.inference import load_model
from fedward.inference.export import export_bundle, export_onnx, read_tensor
from fedward.inference.model import images_under
from fedward.sampling import subsample

EXPORTED, OTHERS = 20, 40


def main(run, name, site, others, scratch):
    model, data = load_model(run, site=site), load_site_config(site).data_dir(site)
    with (site / "cohort.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    found = list(model.predict(*(data / row["image"] for row in rows)))
    scores = np.array([one.probability for one in found])
    auc = roc_auc_score([row["label"].casefold() == model.classes[1] for row in rows], scores)
    reported = json.loads((run / "results.json").read_text())["test"]["sites"][name]["auc"]
    print(f"AUC from predict {auc:.6f}, reported {reported:.6f}")
    print(f"Flagged as unfamiliar: {sum(one.unfamiliar for one in found)} of {len(found)} test images")
    for folder in others:
        files = images_under(folder)
        flags = [
            one.unfamiliar for one in model.predict(*files[subsample(OTHERS, of=len(files))]) if not one.error
        ]
        print(f"Flagged as unfamiliar: {sum(flags)} of {len(flags)} in {folder.name}")

    export_onnx(model, scratch / "model.onnx")
    export_bundle(model, scratch / "bundle")
    session, network = (
        onnxruntime.InferenceSession(scratch / "model.onnx"),
        bundle.load("bundle", bundle_dir=scratch),
    )
    images = [read_tensor(one.path)[None] for one in found[:EXPORTED]]
    exports = {
        "onnxruntime": [session.run(None, {"image": image.numpy()})[0][0, 1] for image in images],
        "MONAI's loader": [network(image)[0, 1].item() for image in images],
    }
    for kind, values in exports.items():
        print(f"Largest gap between predict and {kind}: {np.abs(values - scores[:EXPORTED]).max():.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), [Path(p) for p in sys.argv[4:]], Path(folder))
