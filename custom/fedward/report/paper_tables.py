"""The tables that a paper needs, each as rows of text with the header first."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fedward.metrics.bins import calibration_line
from fedward.metrics.summaries import OTHER_REASONS, Bin
from fedward.storage.pages import format_interval, format_number

Results = Mapping[str, Any]
WITHHELD = "–"
SPLIT_NAMES = {"train": "Training", "validation": "Validation", "test": "Test"}
RATES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}


class PaperTable(NamedTuple):
    caption: str
    rows: list[list[str]]


def paper_tables(results: Results) -> dict[str, PaperTable]:
    """By the name of their file. One that no site gave figures for is left out."""
    sites, classes = results["test"]["sites"], results["study"]["classes"]
    tables = {
        "participant-flow": PaperTable("From each export to the images that were analysed.", _flow(sites)),
        "table-1": PaperTable("Patients and images, by site and split.", _cohorts(sites, classes)),
        "two-by-two": PaperTable("The test images at the threshold.", _two_by_two(sites)),
        "performance": PaperTable("Test figures for each image, with 95% intervals.", _performance(sites)),
        "calibration": PaperTable(
            "Calibration on the test images, from binned counts. The ideal slope is 1, and the ideal intercept 0.",
            _calibration(sites),
        ),
    }
    return {name: table for name, table in tables.items() if len(table.rows) > 1}


def detail_tables(results: Results) -> dict[str, list[list[str]]]:
    """As files, the tables that the page has under its test figures."""
    sites = results["test"]["sites"]
    cells = {
        f"{name}, {column}: {group}": figures
        for name, site in sites.items()
        for column, found in (site["declared_subgroups"] | site["subgroups"]).items()
        for group, figures in found["cells"].items()
    }
    tables = {
        "per-patient": {
            name: it["per_patient"] for name, it in sites.items() if it["patient_ids"] is not False
        },
        "per-exam": {name: it["per_exam"] for name, it in sites.items() if it["per_exam"]},
        "subgroups-by-site": cells,
    }
    return {name: _performance(rows) for name, rows in tables.items() if rows}


def _text(count: int | None) -> str:
    return WITHHELD if count is None else str(count)


def _flow(sites: Results) -> list[list[str]]:
    counted = {name: site for name, site in sites.items() if site.get("flow")}
    if not counted:
        return []
    flows = [site["flow"] for site in counted.values()]
    analysed = [sum(size["images"] for size in site["splits"].values()) for site in counted.values()]
    # A site does not name a rare reason, so beside other reasons its absence is not a zero.
    reasons = dict.fromkeys(reason for flow in flows for reason in flow["excluded"])
    normals = [flow.get("normal_scans") for flow in flows]
    steps: dict[str, Sequence[int | None]] = {
        "Files in the export": [flow["files"] for flow in flows],
        "Images among them": [flow["images"] for flow in flows],
        **{
            f"Excluded: {reason}": [
                flow["excluded"].get(reason, None if OTHER_REASONS in flow["excluded"] else 0)
                for flow in flows
            ]
            for reason in reasons
        },
        **({"Normal scans, used for finding lesions": normals} if any(normals) else {}),
        "Usable, but not used by this study": [
            flow["images"] - sum(flow["excluded"].values()) - flow.get("normal_scans", 0) - used
            for flow, used in zip(flows, analysed, strict=True)
        ],
        "Images analysed": analysed,
        "Patients analysed": [_patients(site) for site in counted.values()],
    }
    return [["Step", *counted], *([step, *map(_text, counts)] for step, counts in steps.items())]


def _patients(site: Results) -> int | None:
    counts = [size["patients"] for size in site["splits"].values()]
    return sum(counts) if site["patient_ids"] and None not in counts else None


def _cohorts(sites: Results, classes: Sequence[str]) -> list[list[str]]:
    rows = [
        [
            "Site",
            "Split",
            "Patients",
            *(f"Patients, {it}" for it in classes),
            "Images",
            *(f"Images, {it}" for it in classes),
        ]
    ]
    unknown = [None] * len(classes)
    for name, site in sites.items():
        for split, size in site.get("splits", {}).items():
            patients = [_text(count) for count in (size["patients"], *(size["patients_by_class"] or unknown))]
            images = [_text(count) for count in (size["images"], *(size["images_by_class"] or unknown))]
            rows.append(
                [
                    name,
                    SPLIT_NAMES[split],
                    *(patients if site["patient_ids"] else ["no ids"] * len(patients)),
                    *images,
                ]
            )
    return rows


def _two_by_two(sites: Results) -> list[list[str]]:
    rows = [["Site", "True positive", "False negative", "False positive", "True negative"]]
    for name, site in sites.items():
        if None not in (site.get("positives"), site["sensitivity"], site["specificity"]):
            found, cleared = (
                round(site["sensitivity"] * site["positives"]),
                round(site["specificity"] * site["negatives"]),
            )
            rows.append(
                [name, *map(str, (found, site["positives"] - found, site["negatives"] - cleared, cleared))]
            )
    return rows


def _performance(sites: Results) -> list[list[str]]:
    rows = [[name, auc_text(site), *(share_text(site, key) for key in RATES)] for name, site in sites.items()]
    return [["Site", "AUC", *RATES.values()], *rows]


def share_text(figures: Results, key: str) -> str:
    if figures[key] is None:
        return WITHHELD
    interval = figures.get(f"{key}_interval")
    return f"{figures[key]:.0%}" + (f" ({interval[0]:.0%} to {interval[1]:.0%})" if interval else "")


def auc_text(figures: Results, key: str = "auc") -> str:
    return (
        WITHHELD
        if figures[key] is None
        else f"{figures[key]:.3f} ({format_interval(figures[f'{key}_interval'])})"
    )


def _calibration(sites: Results) -> list[list[str]]:
    rows = [["Site", "Slope", "Intercept", "Calibration error", "Brier score"]]
    for name, site in sites.items():
        if site["bins"]:
            line = calibration_line([Bin(**one) for one in site["bins"]])
            errors = site["calibration_error"], site["brier"]
            rows.append([name, *(format_number(value, 2) for value in line), *map(format_number, errors)])
    return rows
