"""site.yaml: where a hospital's data lies, how to read its labels, what may leave, and its privacy budget."""

import codecs
import hashlib
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, ValidationError, field_validator, model_validator

from fedward.config.settings import Settings, added_key, check_format, read_yaml, validate
from fedward.config.site_policy import Budget, ReleasePolicy
from fedward.errors import InputError
from fedward.normalise import normalise_word
from fedward.paths import is_there

SITE_FILE = "site.yaml"
FROM_FOLDERS = "folders"
NO_COLUMN = "none"
Mode = Literal["doppler", "dual", "drawings"]  # pictures that are set aside unless a site keeps them
CropBox = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]  # left, top, right, bottom
Crop = Literal["auto", "header", "none"] | CropBox | dict[str, CropBox]
_FRAME_SIZE = re.compile(r"\d+x\d+")
_DEVICE = re.compile(r"auto|cpu|cuda(:[1-9]?[0-9])?")


class SiteConfig(Settings):
    """A key left out is worked out from the export at each check."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format_version: Literal[1] = 1
    data: Path = Field(description="The export. A relative path starts at the site folder.")
    classes: tuple[str, ...]
    labels: str | tuple[str, ...] | None = Field(None, description="Label tables, or 'folders' to use none.")
    sheet: str | None = None
    encoding: str | None = Field(None, description="Of a CSV or TSV table.")
    image_column: str | None = None
    label_column: str | None = None
    patient_column: str | None = None
    patient_pattern: str | None = None
    label_map: dict[str, str] = Field(default_factory=dict, description="The hospital's word: its class.")
    subgroups: tuple[str, ...] = ()
    exam_column: str | None = added_key(None)
    exam_pattern: str | None = added_key(None)
    side_column: str | None = added_key(None)
    date_column: str | None = added_key(None)
    date_order: Literal["dmy", "mdy"] | None = added_key(None)
    birads_column: str | None = added_key(None)
    subgroup_columns: dict[str, str] = added_key({})  # by a study's name for it, the column or DICOM keyword
    subgroup_map: dict[str, dict[str, str]] = added_key(
        {}
    )  # by that name, the group of each of the site's words
    max_days: int = added_key(90, ge=0)  # from an exam to the date of its row
    where: dict[str, tuple[str, ...]] = added_key({})
    crop: Crop = added_key("auto")
    keep: tuple[Mode, ...] = added_key(())
    masks: Literal["lesions", "none"] = added_key("lesions")
    reference_standard: str = added_key("", max_length=200)  # in words, for the report
    device: str = added_key("auto")
    release: ReleasePolicy = ReleasePolicy()
    privacy: Budget | None = None

    @field_validator("classes")
    @classmethod
    def _two_classes_or_more(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        folded = {normalise_word(name) for name in classes}
        if len(classes) < 2 or len(folded) < len(classes) or "" in folded:
            raise ValueError("name two or more different classes, such as benign and malignant")
        return classes

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(encoding or "utf-8").name)
        except LookupError:
            raise ValueError("unknown encoding; usual ones are utf-8, cp1252 and utf-16") from None
        return encoding

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not _DEVICE.fullmatch(device := device.lower()):
            raise ValueError("give auto, cpu or cuda; or a card's number, from 0, as in cuda:1")
        return device

    @field_validator("patient_pattern", "exam_pattern")
    @classmethod
    def _valid_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from None
        return pattern

    @field_validator("where", mode="before")
    @classmethod
    def _one_value_or_several(cls, where: Any) -> Any:
        if not isinstance(where, dict):
            return where
        return {name: it if isinstance(it, list | tuple) else [it] for name, it in where.items()}

    @field_validator("crop", mode="wrap")
    @classmethod
    def _valid_crop(cls, given: Any, handler: Any) -> Crop:
        with suppress(ValidationError):
            crop = handler(given)
            boxes = crop if isinstance(crop, dict) else {"0x0": crop} if isinstance(crop, tuple) else {}
            if all(_FRAME_SIZE.fullmatch(size) and a < c and b < d for size, (a, b, c, d) in boxes.items()):
                return crop
        raise ValueError(
            "give auto, header or none; or a box in pixels as [left, top, right, bottom]; "
            "or a box for each size of frame, as in {800x600: [100, 70, 700, 520]}"
        )

    @model_validator(mode="after")
    def _map_leads_to_classes(self) -> Self:
        classes = {normalise_word(name) for name in self.classes}
        targets: dict[str, str] = {}
        for word, target in self.label_map.items():
            if normalise_word(target) not in classes:
                raise ValueError(f"label_map sends {word!r} to {target!r}, which is not among the classes")
            if targets.setdefault(normalise_word(word), normalise_word(target)) != normalise_word(target):
                raise ValueError(f"label_map sends {word!r} to two classes; keep one")
        return self

    @cached_property
    def _class_by_word(self) -> dict[str, str]:
        classes = {normalise_word(name): name for name in self.classes}
        return classes | {
            normalise_word(word): classes[normalise_word(target)] for word, target in self.label_map.items()
        }

    def class_of(self, word: str) -> str | None:
        """The class that a label or a folder name stands for, if any."""
        return self._class_by_word.get(normalise_word(word))

    @property
    def tables(self) -> tuple[str, ...]:
        """The label tables that are named."""
        named = (self.labels,) if isinstance(self.labels, str) else self.labels or ()
        return tuple(name for name in named if name != FROM_FOLDERS)

    def data_dir(self, site_dir: Path) -> Path:
        return (site_dir / self.data.expanduser()).resolve()

    def data_digest(self) -> str:
        """Changes with every setting that a check depends on."""
        # Release 0.1 wrote its default encoding here, and its checks must stay valid.
        settings = self.model_copy(update={"encoding": self.encoding or "utf-8"})
        content = settings.model_dump_json(exclude={"reference_standard", "device", "release", "privacy"})
        return hashlib.sha256(content.encode()).hexdigest()


def load_site_config(site_dir: Path) -> SiteConfig:
    path = site_dir / SITE_FILE
    if not (is_there(path) and path.is_file()):
        raise InputError(f"{site_dir} has no {SITE_FILE}. Check the path, or run 'fedward site init' first.")
    content = read_yaml(
        path, text_keys=set(SiteConfig.model_fields) - {"format_version", "release", "privacy"}
    )
    check_format(content.get("format_version", 1), 1, path)
    # A key with nothing after it, as when its entries are commented out, takes its default.
    given = {
        key: value for key, value in content.items() if value is not None or key in ("release", "privacy")
    }
    if given.get("privacy", True) is None:
        raise InputError(f"'privacy' in {path} is empty. Indent 'epsilon' beneath it, or remove the line.")
    return validate(SiteConfig, given, source=str(path))
