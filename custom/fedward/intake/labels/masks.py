"""Tells masks from images by their names and pixels, and pairs each with its image."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fedward.intake.images.reader import is_dicom, shows_a_scan
from fedward.intake.labels.file_names import folder_of, name_of, stem
from fedward.normalise import normalise_name, normalise_word

_MASK_FOLDER = re.compile(r"(lesion|tumou?r)?(masks?|gt|groundtruths?|segs?|segmentations?)")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_OUTLINE_WORD = re.compile("(mask|gt|seg|segmentation|label|annotation|outline|roi)s?")
_IMAGE_WORD = re.compile("(image|img|scan|original)s?")
_SAYS_MASK = re.compile("mask|seg", re.IGNORECASE)
_SUFFIX = re.compile(r"(.+?)[ _.-]+(?:masks?|seg|segmentation)(?:[ _-]*\(?\d+\)?)?")
# These words may also end the name of a real image, so they count only beside the image they extend.
_WEAK_SUFFIX = re.compile(r"(.+?)[ _.-]+(?:tumou?r|other|gt)[ _-]*\d*")
_NUMBERED = re.compile(r"(.+)[ _-]\d{1,2}")
_PREFIX = re.compile(r"masks?[ _-]+(.+)")
_FIRST_WORD = re.compile(r"[^\W\d_]+[ _-]+(.+)")


def masks_among(root: Path, paths: Collection[str]) -> dict[str, str | None]:
    """As `pair_masks`. But a scan too may be called left_tumor, or lie in a folder GT, so there the pixels decide.

    A DICOM file that no name ties to an image is left to its header.
    """
    masks = pair_masks(paths)
    scans = {name for name in masks if not _SAYS_MASK.search(name) and shows_a_scan(root / name)}
    scans |= {name for name, image in masks.items() if not image and _is_dicom_file(root / name)}
    return pair_masks(paths, scans=scans) if scans else masks


def _is_dicom_file(path: Path) -> bool:
    with suppress(OSError):
        return is_dicom(path)
    return False


def pair_masks(paths: Iterable[str], *, scans: Collection[str] = ()) -> dict[str, str | None]:
    """Each mask among `paths`, with its image, or None if no one image fits."""
    names = {path: normalise_word(stem(name_of(path))) for path in paths}
    beside = {(folder_of(path), name) for path, name in names.items()}
    twins = _twin_folders({folder for folder, _ in beside})
    wanted = {
        path: keys
        for path, name in names.items()
        if path not in scans and (keys := _image_names(path, name, beside, twins))
    }
    images = _by_place(path for path in names if path not in wanted) if wanted else {}
    return {path: _nearest(path, keys, images, twins) for path, keys in wanted.items()}


def image_finder(paths: Iterable[str]) -> Callable[[str], str | None]:
    """For files that can only be outlines: from such a path, less its extension, to its image."""
    paths = list(paths)
    images = _by_place(paths)
    holding = {folder_of(path) for path in paths}
    folders = _by_other_words(holding)

    def find(outline: str) -> str | None:
        name, folder = normalise_word(stem(name_of(outline))), folder_of(outline)
        names = [name, *(rest for it in (_SUFFIX, _PREFIX, _WEAK_SUFFIX) for rest in _rest(it, name))]
        twin = folders.get(_other_words(folder), []) if _names_outlines(folder) else []
        found = _nearest(outline, names, images, {folder: twin[0]} if len(twin) == 1 else {})
        # In a folder that holds only outlines, a name that one image has is enough.
        elsewhere = [] if found or folder in holding else images.get(f"*/{name}", [])
        return elsewhere[0] if len(elsewhere) == 1 else found

    return find


def _by_place(paths: Iterable[str]) -> dict[str, list[str]]:
    images = defaultdict(list)
    for path in paths:
        name = normalise_word(stem(name_of(path)))
        for key in [name, *(f"*_{rest}" for rest in _rest(_FIRST_WORD, name))]:
            for place in _places(path):
                images[f"{place}/{key}"].append(path)
    return images


def _names_outlines(folder: str) -> bool:
    return any(map(_OUTLINE_WORD.fullmatch, _WORD.findall(folder.lower())))


def _other_words(folder: str) -> tuple[str, ...]:
    words = _WORD.findall(folder.lower())
    return tuple(it for it in words if not (_OUTLINE_WORD.fullmatch(it) or _IMAGE_WORD.fullmatch(it)))


def _by_other_words(folders: Iterable[str]) -> dict[tuple[str, ...], list[str]]:
    found = defaultdict(list)
    for folder in folders:
        found[_other_words(folder)].append(folder)
    # Of 'test' and 'test/images', the second is meant.
    return {
        words: [it for it in alike if len(_WORD.findall(it)) > len(words)] or alike
        for words, alike in found.items()
    }


def _twin_folders(folders: Collection[str]) -> dict[str, str]:
    """Each folder such as test-mask, with the one folder such as test-image whose name is otherwise the same."""
    if not (outlining := {folder for folder in folders if _names_outlines(folder)}):
        return {}
    others = _by_other_words(folder for folder in folders if folder not in outlining)
    return {it: twin[0] for it in outlining if len(twin := others.get(_other_words(it), [])) == 1}


@lru_cache(maxsize=256)
def _outside_mask_folders(folder: str) -> str:
    return "/".join(part for part in folder.split("/") if not _MASK_FOLDER.fullmatch(normalise_name(part)))


def _rest(pattern: re.Pattern[str], name: str) -> list[str]:
    match = pattern.fullmatch(name)
    return [match[1]] if match else []


def _image_names(path: str, name: str, beside: set[tuple[str, str]], twins: dict[str, str]) -> list[str]:
    """What the image of this mask may be called, likeliest first. Empty if the file is no mask."""
    names = _rest(_SUFFIX, name)
    for rest in _rest(_PREFIX, name):
        names += [rest, f"*_{rest}"]  # mask_0001 belongs to 0001, or to bus_0001
    folder = folder_of(path)
    if name == "label" and (folder, "img") in beside:  # as LabelMe exports them
        return ["img"]
    if _outside_mask_folders(folder) != folder or (twins.get(folder), name) in beside:
        return [name, *names, *_rest(_WEAK_SUFFIX, name), *_rest(_NUMBERED, name)]
    return names or [rest for rest in _rest(_WEAK_SUFFIX, name) if (folder_of(path), rest) in beside]


def _places(path: str) -> list[str]:
    """Ever looser descriptions of where a file lies: its folder, that with one part left out, anywhere."""
    parts = folder_of(path).split("/")
    without_one = ["/".join(parts[:at] + parts[at + 1 :]) for at in reversed(range(len(parts)))]
    return list(dict.fromkeys([f"={folder_of(path)}", folder_of(path), *without_one, "*"]))


def _nearest(mask: str, names: list[str], images: dict[str, list[str]], twins: dict[str, str]) -> str | None:
    folder = folder_of(mask)
    outside = _outside_mask_folders(folder)
    # Outside a mask folder, a namesake elsewhere is another patient's image.
    places = [f"={outside}"] if outside == folder else [f"={outside}", outside, "*"]
    places[1:1] = [f"={twins[folder]}"] if folder in twins else []
    for name in names:
        for place in places:
            if found := images.get(f"{place}/{name}"):
                return found[0] if len(found) == 1 else None
    return None
