"""Seconds for one round of the paper's DenseNet-121, with validation: stock FLARE beside fedward.

python benchmarks/densenet_round.py OUT busi=DIR breast=DIR uclm=DIR

Each time lies between two validations, so start-up is in neither. Run nothing beside it: the baseline needs 21 GB.
"""

import sys
from pathlib import Path

from stock import run_baseline
from versus import NO_POOL, PAPER, round_seconds, run_ours

from fedward.classifier.devices import best_device, has_bfloat16
from fedward.cli.options import parse_sites
from fedward.config.presets import load_study
from fedward.experiments.sites import prepare_sites

if __name__ == "__main__":
    out, exports, study = Path(sys.argv[1]).resolve(), sys.argv[2:], load_study(PAPER)
    sites = prepare_sites(parse_sites(exports), study, out, id, id)
    stock = round_seconds(run_baseline(sites, study, 2, out / "baseline"))
    print(f"Stock FLARE: {stock:.1f} s", flush=True)
    for bfloat16 in ("true", "false") if has_bfloat16(best_device()) else ("false",):
        changes = [NO_POOL, "training.augment=mirror", "rounds=2", f"network.mixed_precision={bfloat16}"]
        ours = round_seconds(run_ours(exports, out / f"bfloat16-{bfloat16}", PAPER, *changes))
        print(f"fedward, bfloat16 {bfloat16}: {ours:.1f} s, {stock / ours:.2f} times as fast", flush=True)
