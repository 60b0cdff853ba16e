"""Tells masks from images by their names and pixels, and pairs each with its image."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from fedward.intake.images.reader import shows_a_scan
from fedward.intake.labels.file_names import stem
from fedward.normalise import normalise_name, normalise_word

_MASK_FOLDER = re.compile(r"(lesion|tumou?r)?(masks?|gt|groundtruths?|segs?|segmentations?)")
_SAYS_MASK = re.compile("mask|seg", re.IGNORECASE)
_SUFFIX = re.compile(r"(.+?)[ _.-]+(?:masks?|seg|segmentation)(?:[ _-]*\(?\d+\)?)?")
# These words may also end the name of a real image, so they count only beside the image they extend.
_WEAK_SUFFIX = re.compile(r"(.+?)[ _.-]+(?:tumou?r|other|gt)[ _-]*\d*")
_NUMBERED = re.compile(r"(.+)[ _-]\d{1,2}")
_PREFIX = re.compile(r"masks?[ _-]+(.+)")
_FIRST_WORD = re.compile(r"[^\W\d_]+[ _-]+(.+)")


def masks_among(files: Mapping[str, Path]) -> dict[str, str | None]:
    """As `pair_masks`. But a scan too may be called left_tumor, or lie in a folder GT, so there the pixels decide."""
    masks = pair_masks(files)
    scans = {name for name in masks if not _SAYS_MASK.search(name) and shows_a_scan(files[name])}
    return pair_masks(files, scans=scans) if scans else masks


def pair_masks(paths: Iterable[str], *, scans: Collection[str] = ()) -> dict[str, str | None]:
    """Each mask among `paths`, with its image, or None if no one image fits."""
    names = {path: normalise_word(stem(path.rpartition("/")[2])) for path in paths}
    beside = {(_folder(path), name) for path, name in names.items()}
    wanted = {path: [] if path in scans else _image_names(path, name, beside) for path, name in names.items()}
    images: dict[str, list[str]] = defaultdict(list)
    for path, name in names.items():
        if not wanted[path]:
            keys = [name, *(f"*_{rest}" for rest in _rest(_FIRST_WORD, name))]
            for key in keys:
                for place in _places(path):
                    images[f"{place}/{key}"].append(path)
    return {path: _nearest(path, keys, images) for path, keys in wanted.items() if keys}


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _rest(pattern: re.Pattern[str], name: str) -> list[str]:
    match = pattern.fullmatch(name)
    return [match[1]] if match else []


def _image_names(path: str, name: str, beside: set[tuple[str, str]]) -> list[str]:
    """What the image of this mask may be called, likeliest first. Empty if the file is no mask."""
    names = _rest(_SUFFIX, name)
    for rest in _rest(_PREFIX, name):
        names += [rest, f"*_{rest}"]  # mask_0001 belongs to 0001, or to bus_0001
    if any(_MASK_FOLDER.fullmatch(normalise_name(part)) for part in _folder(path).split("/")):
        return [name, *names, *_rest(_WEAK_SUFFIX, name), *_rest(_NUMBERED, name)]
    return names or [rest for rest in _rest(_WEAK_SUFFIX, name) if (_folder(path), rest) in beside]


def _places(path: str) -> list[str]:
    """Ever looser descriptions of where a file lies: its folder, that with one part left out, anywhere."""
    parts = _folder(path).split("/")
    without_one = ["/".join(parts[:at] + parts[at + 1 :]) for at in reversed(range(len(parts)))]
    return list(dict.fromkeys([f"={_folder(path)}", _folder(path), *without_one, "*"]))


def _nearest(mask: str, names: list[str], images: dict[str, list[str]]) -> str | None:
    parts = _folder(mask).split("/")
    outside = "/".join(part for part in parts if not _MASK_FOLDER.fullmatch(normalise_name(part)))
    # Outside a mask folder, a namesake elsewhere is another patient's image.
    places = [f"={outside}"] if outside == _folder(mask) else [f"={outside}", outside, "*"]
    for name in names:
        for place in places:
            if found := images.get(f"{place}/{name}"):
                return found[0] if len(found) == 1 else None
    return None
