"""One drill against FLARE's stock FedAvg, on stock kits. It only observes."""

import json
import re
import shutil
import time
from pathlib import Path

import torch

from drills.catalogue import DRILLS, strike
from drills.deployment import ADMIN, Deployment

WATCH_SECONDS = 100
ROUNDS = 3
CODE = Path(__file__).parent / "stock_job"


def write_job(folder, code=CODE, *, model="stock_model.Zeros", site="stock_site.AddOne", rounds=ROUNDS):
    fedavg = {
        "path": "nvflare.app_common.workflows.fedavg.FedAvg",
        "args": {"num_clients": 3, "num_rounds": rounds},
    }
    persistor = {
        "path": "nvflare.app_opt.pt.file_model_persistor.PTFileModelPersistor",
        "args": {"model": {"path": model}},
    }
    files = {
        "meta.json": {"name": "stock", "min_clients": 2, "deploy_map": {"app": ["@ALL"]}},
        "app/config/config_fed_server.json": {
            "format_version": 2,
            "workflows": [{"id": "fedavg", **fedavg}],
            "components": [{"id": "persistor", **persistor}],
        },
        "app/config/config_fed_client.json": {
            "format_version": 2,
            "executors": [{"tasks": ["train"], "executor": {"path": site}}],
        },
    }
    (folder / "app" / "config").mkdir(parents=True)
    shutil.copytree(code, folder / "app" / "custom")
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def drill_stock(name, folder):
    with Deployment(folder, namespaces=name == "partition") as deployment:
        deployment.inject(DRILLS[name].injection)
        job = re.search(
            r"Submitted job: (\S+)", deployment.console(f"submit_job {write_job(folder / 'job')}")
        )[1]
        began, status = strike(deployment, DRILLS[name]), "RUNNING"
        while not status.startswith("FINISHED") and time.monotonic() - began < WATCH_SECONDS:
            time.sleep(2)
            status = json.loads((folder / "jobs-storage" / job / "meta").read_text())["status"]
        words = f"{status.removeprefix('FINISHED:')} after {time.monotonic() - began:.0f} s"
        if status != "FINISHED:COMPLETED":
            return f"Still {words}" if status == "RUNNING" else f"{words}; no resume"
        deployment.console(f"download_job {job}")
    (path,) = (deployment.kits / ADMIN).rglob("FL_global_model.pt")
    model = torch.load(path, weights_only=True)["model"]
    right = {name: tuple(value.shape) for name, value in model.items()} == {"a": (4,), "b": (2, 4)}
    right &= all(bool((value - ROUNDS).abs().max() < 1e-4) for value in model.values())
    return f"{words} with {'the right' if right else '**a wrong**'} model"
