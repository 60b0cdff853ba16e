"""The tables that only some studies have: drift, lesions, the radiologist, and subgroups over the sites."""

from collections.abc import Iterator

from fedward.report.paper_tables import WITHHELD, PaperTable, Results, auc_text, share_text

FIGURES = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}


def question_tables(results: Results) -> dict[str, PaperTable]:
    """By the name of their file. An empty one is left out."""
    test = results["test"]
    tables = {
        "drift": PaperTable(
            "The later patients beside the model's first test, with 95% intervals.", _drift(results)
        ),
        "lesions": PaperTable(
            "Test images in which the model found no lesion, and its outlines.", _lesions(test["sites"])
        ),
        "radiologist": PaperTable(
            "AUCs on the test images that have a BI-RADS category, with 95% intervals.", _radiologist(test)
        ),
        "biopsies": PaperTable(
            "Benign biopsies at the radiologist's own sensitivity, counted in images.",
            _biopsies(test["sites"]),
        ),
        "subgroups": PaperTable("Subgroups over the sites, with 95% intervals.", _subgroups(test)),
    }
    return {name: table for name, table in tables.items() if len(table.rows) > 1}


def change_text(value: float, interval: list[float], *, share: bool = False) -> str:
    middle, low, high = (
        f"{round(100 * it) + 0:+}" if share else f"{round(it, 3) + 0:+.3f}" for it in (value, *interval)
    )
    return f"{middle}{' points' * share} ({low} to {high})"


def direction(interval: list[float], up: str, down: str, neither: str) -> str:
    return up if interval[0] > 0 else down if interval[1] < 0 else neither


def _drift(results: Results) -> list[list[str]]:
    rows = [["Site", "Figure", "First test", "Later patients", "Change", "Verdict"]]
    for site, changes in (results["drift"] or {}).items():
        name = site if changes["same_site"] else f"{site}, against the sites that trained"
        for key, title in FIGURES.items():
            if change := changes[key]:
                figures = (
                    f"{change[it]:.3f}" if key == "auc" else f"{change[it]:.0%}" for it in ("first", "now")
                )
                verdict = direction(change["interval"], "rose", "fell", "no clear change")
                rows.append(
                    [
                        name,
                        title,
                        *figures,
                        change_text(change["value"], change["interval"], share=key != "auc"),
                        verdict,
                    ]
                )
    return rows


def _lesions(sites: Results) -> list[list[str]]:
    def dismissed(it: Results | None) -> str:
        return f"{it['dismissed']} of {it['images']} ({it['share']:.0%})" if it else WITHHELD

    rows = [
        [
            "Site",
            "Normal scans recognised",
            "Benign lesions dismissed",
            "Cancers dismissed",
            "Mean Dice",
            "Images with masks",
        ]
    ]
    for name, site in sites.items():
        if it := site["lesions"]:
            outlines = (
                (WITHHELD, WITHHELD) if it["dice"] is None else (f"{it['dice']:.2f}", str(it["outlined"]))
            )
            rows.append([name, *(dismissed(it[key]) for key in ("normal", "benign", "malignant")), *outlines])
    given = [at for at in range(len(rows[0])) if any(row[at] != WITHHELD for row in rows[1:])]
    return [[row[at] for at in given] for row in rows]


def _kinds_of_site(test: Results) -> Iterator[tuple[str, Results]]:
    yield "", test
    if test.get("outside"):
        yield " (outside)", test["outside"]


def _radiologist(test: Results) -> list[list[str]]:
    found = {name: site["radiologist"] for name, site in test["sites"].items() if site["radiologist"]}
    for kind, together in _kinds_of_site(test):
        if together["radiologist"] and len(together["radiologist"]["sites"]) > 1:
            found[f"Their mean{kind}"] = together["radiologist"]
    rows = [["Site", "Images", "Model", "Radiologist", "Model less radiologist", "The model is"]]
    for name, it in found.items():
        aucs = auc_text(it, "model_auc"), auc_text(it, "radiologist_auc")
        difference = change_text(it["model_auc"] - it["radiologist_auc"], it["difference_interval"])
        verdict = direction(it["difference_interval"], "better", "worse", "not clearly different")
        rows.append([name, str(it["images"]), *aucs, difference, verdict])
    return rows


def _biopsies(sites: Results) -> list[list[str]]:
    rows = [
        [
            "Site",
            "Cancers at BI-RADS 4 or 5",
            "Benign images",
            "Radiologist would biopsy",
            "Model would",
            "Spared (95% interval)",
        ]
    ]
    for name, site in sites.items():
        if it := site["radiologist"] and site["radiologist"]["biopsies"]:
            counts = it["negatives"], it["benign_by_radiologist"], it["benign_by_model"]
            low, high = (round(bound) for bound in it["spared_interval"])
            found = f"{it['found']} of {it['positives']} ({it['found'] / it['positives']:.0%})"
            rows.append([name, found, *map(str, counts), f"{counts[1] - counts[2]} ({low} to {high})"])
    return rows


def _subgroups(test: Results) -> list[list[str]]:
    rows = [["Subgroup", "Sites", "Images", "Positive", "Mean AUC", "Sensitivity", "Specificity"]]
    for kind, together in _kinds_of_site(test):
        for name, groups in together["subgroups"].items():
            for group, it in groups.items():
                partly = bool(it["sites_with_rates"])
                sites = ", ".join(
                    site + "*" * (partly and site not in it["sites_with_rates"]) for site in it["sites"]
                )
                counts = str(it["images"]), WITHHELD if it["positives"] is None else str(it["positives"])
                rates = share_text(it, "sensitivity"), share_text(it, "specificity")
                rows.append([f"{name}: {group}{kind}", sites, *counts, auc_text(it), *rates])
    return rows
