"""The averaging rules, with honest sites and with one that sends its update reversed.

python benchmarks/aggregation.py OUT busi=DIR breast=DIR uclm=DIR
"""

import sys
from pathlib import Path

from recipes import FIRST_RECIPE
from tabulate import tabulate

from fedward.cli.options import parse_sites
from fedward.config.presets import load_study
from fedward.experiments.local import LocalFederation
from fedward.experiments.sites import prepare_sites
from fedward.server.workflow import run_study
from fedward.storage.run_folder import read_results

RULES = ["aggregate=mean", "aggregate=median", "aggregate=trimmed_mean", "server_optimiser=fedadam"]


class Poisoned(LocalFederation):
    """The first site that was given moves the weights the other way, which vetting cannot see."""

    def ask(self, request, *, sites, deadline):
        replies = super().ask(request, sites=sites, deadline=deadline)
        if request.kind == "train":
            name = next(iter(self.members))
            arrays = {key: 2 * request.arrays[key] - value for key, value in replies[name].arrays.items()}
            replies[name] = replies[name].model_copy(update={"arrays": arrays})
        return replies


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    sites, rows = prepare_sites(parse_sites(sys.argv[2:]), load_study("breast-ultrasound"), out, id, id), []
    for rule in RULES:
        rows.append([rule])
        for federation in (LocalFederation, Poisoned):
            folder = out / f"{rule}-{federation.__name__}"
            run_study(
                load_study("breast-ultrasound", [*FIRST_RECIPE, "synthetic.source=none", f"strategy.{rule}"]),
                federation(sites),
                folder,
                id,
            )
            rows[-1].append(read_results(folder)["test"]["mean_auc"])
    print(tabulate(rows, ["strategy", "Honest", "Poisoned"], "github", floatfmt=".3f"))
