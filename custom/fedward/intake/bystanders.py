"""Pictures that may look like scans, and that their place in the export shows to be something else."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from fedward.intake.images.decoding import Decoded
from fedward.intake.labels.file_names import folder_of, folders_above, name_of, stem
from fedward.intake.listing import Export

COPY = "a copy of a DICOM image"
_ARTWORK = "a viewer's artwork"
_DISC_FILES = ("dicomdir", "autorun.inf")
_VIEWER_FOLDER = re.compile(r"(.*[ _-])?(viewer|weasis|icons|thumbnails|thumbs)|dicomviewer")
_OVERLAY = re.compile(
    r"(.*[ _.-])?(overlay|overlaid|viz|visuali[sz]ation|saliency|heatmap|gradcam)s?[ _-]?\d*"
)
_SECTIONS = ("CT", "MR", "PT", "NM")
_PROJECTIONS = ("US", "CR", "DX", "MG")
_REPEATS = 5  # of one picture under one name


def bystanders(export: Export, decoded: Mapping[str, Decoded], *, any_modality: bool) -> dict[str, str]:
    """What each of them is. `any_modality` says that the hospital has chosen its modalities itself."""
    readable = {path: it for path, it in decoded.items() if it.pixels}
    found = dict(_repeated(readable)) | dict(_beside_dicom(export, readable))
    for path in readable:
        if any(_OVERLAY.fullmatch(part) for part in stem(path).lower().split("/")[-2:]):
            found[path] = "an overlay"
    if not any_modality and any(it.header.modality in _PROJECTIONS for it in readable.values()):
        sections = ((path, it.header.modality) for path, it in readable.items())
        found |= {path: f"a slice of modality {kind}" for path, kind in sections if kind in _SECTIONS}
    return found if len(found) < len(readable) else {}  # or else the names misled


def _beside_dicom(export: Export, readable: Mapping[str, Decoded]) -> Iterator[tuple[str, str]]:
    """A patient's disc holds its scans as DICOM. Its other pictures are for a web browser or its own viewer."""
    dicom = {path for path, it in readable.items() if it.header.is_dicom}
    holding = {above for folder in set(map(folder_of, dicom)) for above in folders_above(f"{folder}/")}
    discs = {folder_of(path) for path in export.others if name_of(path).lower() in _DISC_FILES} & holding
    names = {stem(path).lower() for path in dicom}
    for path in readable.keys() - dicom:
        parts = path.lower().split("/")[:-1]
        if any(map(_VIEWER_FOLDER.fullmatch, parts)) and dicom:
            yield path, _ARTWORK
        elif stem(path).lower() in names or ("ihe_pdi" in parts and dicom):
            yield path, COPY
        elif discs.intersection(folders_above(path)):
            yield path, "a disc's copy or artwork, beside its DICOM files"


def _repeated(readable: Mapping[str, Decoded]) -> Iterator[tuple[str, str]]:
    """A logo in every patient's folder would otherwise make all those patients one."""
    places = defaultdict(list)
    for path, it in readable.items():
        if not it.header.is_dicom:
            places[it.pixels, name_of(path)].append(path)
    return ((path, _ARTWORK) for paths in places.values() if len(paths) >= _REPEATS for path in paths)
