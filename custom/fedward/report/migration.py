"""A run's results as today's reports need them, whichever release wrote them."""

from pathlib import Path
from typing import Any

from fedward.metrics.intervals import auc_interval_from_counts, mean_auc
from fedward.metrics.summaries import Decision
from fedward.storage.run_folder import read_results

_EARLIER = (
    "These results are from release 0.1, whose intervals were too narrow. Those shown were worked out again from the "
    "counts. Its figures for each patient used the mean of their images' scores."
)


def load_results(folder: Path) -> dict[str, Any]:
    results = read_results(folder)
    if results["format_version"] == 1 and results.get("test"):
        _upgrade(results)
    if results.get("test"):
        _fill_in(results)
    return results


def _fill_in(results: dict[str, Any]) -> None:
    """The keys that earlier releases lacked, and those that are written only when they have a value."""

    def fill(found: dict[str, Any], **defaults: Any) -> None:
        found |= defaults | found

    test = results["test"]
    fill(results, drift=None, continued=None)
    fill(results["decision"], pooling="highest", no_lesion_below=None)
    for together in filter(None, [test, test.get("outside")]):
        fill(together, subgroups={}, radiologist=None)
    for site in test["sites"].values():
        fill(
            site, per_exam=None, lesions=None, radiologist=None, declared_subgroups={}, reference_standard=""
        )


def _upgrade(results: dict[str, Any]) -> None:
    study, test, aucs = results["study"], results["test"], []
    for site in test["sites"].values():
        site |= {"patient_ids": None, "held_out": False, "label_source": None}
        site["bins"] = [
            {key: one[key] for key in ("logit", "spread", "negatives", "positives")} for one in site["bins"]
        ]
        for rates in (
            site["per_patient"],
            *(it for found in site["subgroups"].values() for it in found["cells"].values()),
        ):
            rates["auc_interval"] = None
        if site["auc"] is not None:
            # Without bins, a class may have had as few as two patients.
            cases = max(site["patients"] * sum(one["positives"] for one in site["bins"]) / site["images"], 2)
            aucs.append(auc_interval_from_counts(site["auc"], cases, max(site["patients"] - cases, 2)))
            site["auc_interval"] = aucs[-1][1:]
    test["mean_auc_interval"] = mean_auc(aucs)[1:] if aucs else None
    decision = Decision.model_validate(results["decision"])
    caution = decision.caution(study["classes"], study["evaluation"]["sensitivity"])
    results["decision"] = decision.model_dump()
    results["notes"] = [*filter(None, [caution]), _EARLIER, *results["notes"]]
