"""What a report may say about a test. Each sentence rests on a check that a site or the run has made."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from scipy.special import expit

from fedward.metrics.bins import points
from fedward.metrics.intervals import Estimate, share_estimate
from fedward.metrics.summaries import Bin


def tested_on(sites: Mapping[str, Any]) -> str:
    """The size of the test behind the mean AUC."""
    scored = [site for site in sites.values() if site["auc"] is not None]
    images = f"{sum(site['images'] for site in scored)} images"
    if all(site["patient_ids"] for site in scored):
        return f"{images} of {sum(site['patients'] for site in scored)} patients"
    return images


def main_sites(test: Mapping[str, Any]) -> dict[str, Any]:
    """Those in the mean AUC. Sites that trained the model are never averaged with sites that did not."""
    outside = (test.get("outside") or {}).get("sites", ())
    return {name: site for name, site in test["sites"].items() if name not in outside}


def positives(sites: Mapping[str, Any]) -> int | None:
    """The positive images behind the mean AUC, unless a site withheld its count."""
    counts = [site.get("positives") for site in sites.values() if site["auc"] is not None]
    return None if None in counts else sum(counts)


def shortfalls(results: Mapping[str, Any]) -> list[str]:
    """A sentence for each site whose whole interval lies below the sensitivity that the study asked for."""
    wanted, binned = results["study"]["evaluation"]["sensitivity"] or 0, rates_from_bins(results)
    found = {name: ("about ", rates[0]) for name, rates in binned.items()} | {
        name: ("", Estimate(site["sensitivity"], *site["sensitivity_interval"]))
        for name, site in results["test"]["sites"].items()
        if site.get("sensitivity_interval")
    }
    return [
        f"{name} falls clearly short of the {wanted:.0%} sensitivity that was asked for. It got "
        f"{about}{it.value:.0%} (95% interval {it.low:.0%} to {it.high:.0%})."
        for name, (about, it) in found.items()
        if it.high < wanted
    ]


def rates_from_bins(results: Mapping[str, Any]) -> dict[str, tuple[Estimate, float]]:
    """The rough sensitivity and specificity of each site that withheld the exact ones."""
    found = {}
    for name, site in results["test"]["sites"].items():
        if site["sensitivity"] is None and site["bins"]:
            scores, negatives, positives = points([Bin(**one) for one in site["bins"]])
            called = expit(scores) >= results["decision"]["threshold"]
            dismissed = ((site["lesions"] or {}).get("malignant") or {}).get("share", 0)
            cases = positives.sum() * site["patients"] / site["images"]
            sensitivity = share_estimate(min(positives[called].sum() / positives.sum(), 1 - dismissed), cases)
            found[name] = sensitivity, negatives[~called].sum() / negatives.sum()
    return found


def drifts(results: Mapping[str, Any]) -> list[str]:
    """A sentence for each figure that has clearly fallen since the model's first test."""
    return [
        f"At {site}, the {name} has clearly fallen since the first test, from {change['first']:{form}} to {change['now']:{form}}."
        for site, changes in (results["drift"] or {}).items()
        for key, name, form in (
            ("auc", "AUC", ".3f"),
            ("sensitivity", "sensitivity", ".0%"),
            ("specificity", "specificity", ".0%"),
        )
        if (change := changes[key]) and change["interval"][1] < 0
    ]


def dismissals(sites: Mapping[str, Any]) -> str:
    """How often the model found no lesion, over the sites that could say."""
    sentences = []
    for key, words in (
        ("normal", "It found no lesion in {} of {} normal scans"),
        ("malignant", "It dismissed {} of {} images of cancer"),
    ):
        given = {name: it for name, site in sites.items() if (it := (site["lesions"] or {}).get(key))}
        if given:
            dismissed, images = (sum(it[count] for it in given.values()) for count in ("dismissed", "images"))
            sentences.append(
                f"{words.format(dismissed, images)} ({dismissed / images:.0%}) at {', '.join(given)}."
            )
    return " ".join(sentences)


def later_patients(study: Mapping[str, Any]) -> str:
    """Who was tested, if the study goes by time. Otherwise ''."""
    evaluation = study["evaluation"]
    day = evaluation.get("after") if evaluation["model"] else study["split"].get("test_after")
    which = ["joined a site's export after the model was made"] * (evaluation["images"] == "new")
    which += [f"were first scanned after {day}"] * bool(day)
    return f"patients who {' and '.join(which)}" if which else ""


def independence(results: Mapping[str, Any], *, compared: bool) -> list[str]:
    """`compared` says that the sites' pictures were searched for any that two of them share."""
    by_sentence = defaultdict(list)
    for name, site in results["test"]["sites"].items():
        lineage = results["study"].get("lineage") and not results["study"]["evaluation"]["model"]
        trained_here = bool(results["rounds"]) and results["sites"][name]["training_images"]
        if site["patient_ids"] is None:
            sentence = "At {}, the release that ran the test recorded no such check."
        elif site["held_out"] and site["patient_ids"]:
            sentence = (
                "At {}, the site's own record shows that no test patient trained or tuned the model there."
            )
        elif site["held_out"]:
            sentence = "At {}, the site's own record shows that no test image, or duplicate of one, trained or tuned the model there."
        elif lineage:
            sentence = (
                "At {}, no test patient trained or tuned the model in this study. There is no record there of every "
                "model that it continues, so that is unchecked."
            )
        elif results["rounds"] and not trained_here:
            sentence = "At {}, no training took place."
        else:
            sentence = "At {}, there is no record of who trained this model, so it is unchecked whether any test patient did."
        by_sentence[sentence].append(name)
        if site["patient_ids"] is False:
            by_sentence[
                "Patient ids are missing at {}, so one patient's images may lie in two splits, and the figures may be too good and too sure."
            ].append(name)
    sentences = [sentence.format(", ".join(names)) for sentence, names in by_sentence.items()]
    if len(results["sites"]) > 1:
        sentences.append(
            "No picture was found at two sites. Whether a patient had other scans at two of them is unchecked."
            if compared
            else "Whether two sites hold the same patients or pictures is unchecked."
        )
    return sentences
