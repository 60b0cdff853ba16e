"""FLARE's stock FedAvg in its simulator, then the test AUC of the round that validates best.

python benchmarks/baseline/job.py FOLDER ROUNDS

FOLDER holds SITE/SPLIT/CLASS/*.png, and receives baseline.json.
"""

import json
import sys
import time
from pathlib import Path
from statistics import mean

import torch
from network import Network, auc, loader
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv


def main(folder: Path, rounds: int) -> None:
    began = time.time()
    sites = sorted(path.parent.name for path in folder.glob("*/train"))
    recipe = FedAvgRecipe(
        model=Network(),
        min_clients=len(sites),
        num_rounds=rounds + 1,
        train_script=str(Path(__file__).with_name("client.py")),
        train_args=f"{folder} {rounds}",
    )
    recipe.execute(SimEnv(clients=sites, num_threads=len(sites), workspace_root=str(folder / "flare")))
    logs = [map(json.loads, (folder / f"{site}.jsonl").read_text().splitlines()) for site in sites]
    history = [
        {"auc": mean(it["auc"] for it in lines), "seconds": max(it["time"] for it in lines) - began}
        for lines in zip(*logs, strict=True)
    ][1:]
    best = max(range(rounds), key=lambda at: history[at]["auc"])
    model = Network()
    model.load_state_dict(torch.load(folder / sites[0] / f"after-{best + 1}.pt", weights_only=True))
    test = {site: auc(model, loader(folder / site / "test")) for site in sites}
    (folder / "baseline.json").write_text(json.dumps({"rounds": history, "test": test}))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
