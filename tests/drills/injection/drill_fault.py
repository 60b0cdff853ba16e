"""What a drill does to site-3's training in its second round. Both fedward and stock FedAvg get this code."""

import hashlib
import os
import time
from pathlib import Path

import numpy as np

PLANTED = "Zzyzx_Planted"


def spoil(site, round_index, weights, count):
    """The weights and the sample count that the site reports."""
    folder = Path(os.environ["DRILL_FOLDER"])
    fault = (folder / "fault").read_text() if (folder / "fault").exists() else ""
    while round_index == 2 and (folder / "stall").exists():
        time.sleep(0.1)
    if round_index != 1:
        return weights, count
    if site != "site-3":
        time.sleep(2 * (fault == "shape-first"))
        return weights, count
    (folder / "reached").touch()
    while fault == "hold" and (folder / "fault").exists():
        time.sleep(0.1)
    time.sleep({"shape-last": 2, "slow": 180}.get(fault, 0))
    name, weights = max(weights), dict(weights)
    if fault == "raise":
        raise ValueError(f"cannot read {PLANTED}.dcm")
    if fault == "nan":
        weights[name] = weights[name] * np.nan
    if fault.startswith("shape"):
        weights[name] = np.zeros((3, 7), np.float32)
    if fault == "broadcast":
        weights[name] = weights[name][:1] + 50
    if fault == "rename":
        weights["renamed"] = weights.pop(name)
    if fault == "claim":
        weights[name], count = weights[name] + 50, 10**9
    return weights, count


def wiretap():
    """Note all that the executor hands to FLARE, if the drill has made a folder for that."""
    folder = Path(os.environ["DRILL_FOLDER"]) / "wiretap"
    if not folder.is_dir():
        return
    from fedward.flare.executor import SiteExecutor

    execute = SiteExecutor.execute

    def tapped(self, task_name, shareable, fl_ctx, abort_signal):
        result = execute(self, task_name, shareable, fl_ctx, abort_signal)
        with (folder / fl_ctx.get_identity_name()).open("a") as tap:
            for value in filter(None, result.values()):
                print(hashlib.sha256(value).hexdigest(), len(value), file=tap)
        return result

    SiteExecutor.execute = tapped
