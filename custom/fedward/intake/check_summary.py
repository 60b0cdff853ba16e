"""What a check found: the verdict, the flow from files to images, and how the export was read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedward.config.site_settings import SiteConfig
from fedward.intake.check_warnings import count_images, warnings_about
from fedward.intake.cohort.grouping import CohortImage
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.images.scan import BY_HEADER, BY_PIXELS, BY_SETTING, MODES
from fedward.intake.labels.labelled import Labelling
from fedward.intake.listing import OTHER_FILE, Export
from fedward.intake.reasons import EXCLUDED, NOT_A_SCAN, REASONS

CROPS = {
    BY_PIXELS: "found in a screen capture",
    BY_HEADER: "given by the DICOM header",
    BY_SETTING: "given by 'crop' in site.yaml",
}


@dataclass(frozen=True)
class CheckSummary:
    counts: dict[str, dict[str, int]]  # images, by split and class
    groups: dict[str, int]  # patients, with duplicates joined, by split
    excluded: int
    warnings: list[str]
    choices: dict[str, str]  # where the labels and patients were taken from
    files: int
    flow: dict[str, int]  # the files that are no image in use, by what they are
    ready: bool  # to train
    verdict: str

    @property
    def used(self) -> int:
        return self.files - sum(self.flow.values())


def summarise(
    entries: Sequence[CohortImage],
    labelling: Labelling,
    export: Export,
    config: SiteConfig,
    *,
    moved: int,
    refusal: str,
) -> CheckSummary:
    used = [entry for entry in entries if entry.split != EXCLUDED]
    tally = Counter((entry.split, entry.label) for entry in used)
    counts: dict[str, dict[str, int]] = {
        split: {name: tally[split, name] for name in config.classes} for split in SPLITS
    }
    groups: dict[str, int] = {
        split: len({entry.group for entry in used if entry.split == split}) for split in SPLITS
    }
    choices = dict(labelling.choices)
    if any(entry.patients and not entry.item.patients for entry in used or entries):
        choices["Patients"] = ", then ".join(filter(None, [choices.get("Patients"), "DICOM headers"]))
    choices.setdefault("Patients", "none given")
    obstacle = refusal or _obstacle(counts, groups, config) or _unknown_patients(used, config)
    return CheckSummary(
        counts=counts,
        groups=groups,
        excluded=len(entries) - len(used),
        warnings=list(warnings_about(entries, labelling, export, config, moved=moved)),
        choices=choices | dict(_about_pictures(used, labelling, config)),
        files=export.file_count,
        flow=_flow(entries, labelling, export),
        ready=not obstacle,
        verdict=f"Not ready to train. {obstacle}"
        if obstacle
        else f"Ready to train, with {count_images(len(used))}.",
    )


def _obstacle(counts: dict[str, dict[str, int]], groups: dict[str, int], config: SiteConfig) -> str:
    """As a site tests itself when a study asks it to take part."""
    if sum(map(bool, counts["train"].values())) < 2:
        return "The training split has fewer than two classes. Add images of the others."
    smallest, fewest = min(groups, key=lambda split: groups[split]), config.release.min_patients
    if groups[smallest] < fewest:
        return (
            f"Each split needs {fewest} patients (release.min_patients), and the {smallest} split has "
            f"{groups[smallest]}. Add patients."
        )
    return ""


def _unknown_patients(used: Sequence[CohortImage], config: SiteConfig) -> str:
    if config.privacy and not all(entry.patients for entry in used):
        return (
            "The privacy budget protects patients, so every image needs a patient id. Give the missing ones."
        )
    return ""


def _about_pictures(
    used: Sequence[CohortImage], labelling: Labelling, config: SiteConfig
) -> Iterator[tuple[str, str]]:
    if crops := Counter(it.decoded.cropped_by for it in used if it.decoded.cropped_by):
        yield "Crops", "; ".join(f"{count:,} {CROPS[by]}" for by, count in crops.most_common())
    if modes := Counter(it.decoded.mode for it in used if it.decoded.mode):
        yield "Kept on request", "; ".join(f"{count:,} with {MODES[mode]}" for mode, count in modes.items())
    if config.masks == "none" and labelling.outlines:
        yield "Masks", "turned off"
    elif outlined := sum(bool(it.mask_pixels) for it in used):
        yield (
            "Masks",
            f"on {count_images(outlined)}, taken to outline lesions. If they outline anything else, such as lungs, "
            "turn them off with '--masks none', or 'masks: none' in site.yaml",
        )


def _flow(entries: Sequence[CohortImage], labelling: Labelling, export: Export) -> dict[str, int]:
    others = Counter(export.others.values())
    others[OTHER_FILE] += len(set(export.outlines) - labelling.outlines)
    flow = {f"not read: {kind}": count for kind, count in others.most_common()}
    flow["tables"] = len(export.tables)
    flow["masks and outlines"] = len(labelling.outlines - labelling.items.keys())
    for reason in REASONS:
        flow |= Counter(it.reason if reason == NOT_A_SCAN else reason for it in entries if it.fault == reason)
    return {step: count for step, count in flow.items() if count}
