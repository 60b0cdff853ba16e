"""A report's plots, each an SVG picture in which a name can only ever be drawn text."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedward.metrics.bins import net_benefit, reliability, roc_of
from fedward.metrics.summaries import Bin
from fedward.storage.pages import data_url

MAX_LEGEND = 10
THRESHOLDS = np.linspace(0.01, 0.6, 60)
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.hashsalt": "fedward",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# So that the lines can be told apart in black and white too.
_MARKERS = "os^DvP<X>*"


class Plots(dict[str, str]):
    """Data URLs by caption."""

    def __init__(self) -> None:
        super().__init__()
        self.files: dict[str, bytes] = {}  # the same pictures, by the names that they were given

    @contextmanager
    def add(
        self, caption: str, across: str = "", up: str = "", *, height: float = 3.3, name: str = ""
    ) -> Iterator[Axes]:
        with matplotlib.rc_context(_STYLE):
            figure = Figure((3.6, height), layout="constrained")
            axes = figure.subplots(subplot_kw={"xlabel": across, "ylabel": up})
            yield axes
            if 0 < len(axes.get_legend_handles_labels()[1]) <= MAX_LEGEND:
                axes.legend(frameon=False, fontsize=8)
            figure.savefig(
                buffer := io.BytesIO(),
                format="svg",
                metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")),
            )
        self[caption] = data_url("svg+xml", buffer.getvalue())
        if name:
            self.files[f"{name}.svg"] = buffer.getvalue()


def _line(axes: Axes, at: int, name: str, across: Any, up: Any) -> None:
    every = max(len(across) // 12, 1)
    axes.plot(
        across,
        np.array(up, float),
        marker=_MARKERS[at % 10],
        markersize=3,
        markevery=every,
        linewidth=1.2,
        label=name[:24],
    )


def test_plots(sites: Mapping[str, Any]) -> Plots:
    plots = Plots()
    counts = {name: [Bin(**one) for one in figures["bins"]] for name, figures in sites.items()}
    if drawn := [(at, name, bins) for at, (name, bins) in enumerate(counts.items()) if bins]:
        with plots.add(
            "ROC curves from binned counts. A cross marks the threshold.",
            "1 − specificity",
            "Sensitivity",
            name="roc",
        ) as axes:
            for at, name, bins in drawn:
                _line(axes, at, name, *roc_of(bins))
                if None not in (point := (sites[name]["specificity"], sites[name]["sensitivity"])):
                    axes.plot(1 - point[0], point[1], "x", color=axes.lines[-1].get_color(), markersize=9)
            axes.plot([0, 1], [0, 1], ":", color="grey")
        with plots.add(
            "Calibration. On the dotted line, probabilities are right.",
            "Predicted probability",
            "Share positive",
            name="calibration",
        ) as axes:
            for at, name, bins in drawn:
                _line(axes, at, name, *reliability(bins)[:2])
            axes.plot([0, 1], [0, 1], ":", color="grey")
        caption = "Decision curves. The model helps where its line is above zero, and above the dashed line of acting on every image."
        with plots.add(caption, "Threshold probability", "Net benefit", name="decision-curve") as axes:
            for at, name, bins in drawn:
                model, everybody = net_benefit(bins, THRESHOLDS)
                _line(axes, at, name, THRESHOLDS, model)
                axes.plot(THRESHOLDS, everybody, "--", color=axes.lines[-1].get_color(), linewidth=0.7)
            axes.axhline(0, linestyle=":", color="grey")
            axes.set_ylim(bottom=-0.05)
    return plots


def training_plots(rounds: Sequence[Mapping[str, Any]], best_round: int) -> Plots:
    plots = Plots()
    curves = {
        "Validation AUC": [
            {site: scores["auc"] for site, scores in one["validation"].items()} for one in rounds
        ],
        "Training loss": [one["trained"] for one in rounds],
    }
    for title, values in curves.items():
        if any(value is not None for one in values for value in one.values()):
            with plots.add(
                f"{title}. The dotted line marks the chosen round.",
                "Round",
                title,
                name=title.lower().replace(" ", "-"),
            ) as axes:
                for at, site in enumerate(sorted({site for one in values for site in one})):
                    _line(axes, at, site, range(1, len(values) + 1), [one.get(site) for one in values])
                axes.axvline(best_round, linestyle=":", color="grey")
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return plots


def separability_plots(separability: Mapping[str, Any]) -> Plots:
    plots, site = Plots(), np.array(separability["site"])
    for when in ("before", "after"):
        with plots.add(f"t-SNE of training images {when} translation.") as axes:
            for at, name in enumerate(separability["sites"]):
                across, up = np.array(separability[when]["points"])[site == at].T
                axes.scatter(
                    across,
                    up,
                    s=8,
                    marker=_MARKERS[at % 10],
                    label=name[:24],
                )
            axes.set(xticks=[], yticks=[])
    return plots


def interval_plot(
    caption: str, across: str, rows: Mapping[str, Mapping[str, Any]], *, name: str = ""
) -> Plots:
    plots = Plots()
    if rows := {title: row for title, row in rows.items() if row["interval"]}:
        with plots.add(caption, across, height=0.9 + 0.3 * len(rows), name=name) as axes:
            for at, row in enumerate(rows.values()):
                axes.plot(row["interval"], [at, at], color="C0")
                axes.plot(row["value"], at, "o", color="C0")
            axes.set_yticks(range(len(rows)), [title[:26] for title in rows])
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.xaxis.set_major_locator(MaxNLocator(4))
    return plots
