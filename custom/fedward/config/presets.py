"""From a preset's name or a YAML file, plus KEY=VALUE changes, to a StudyConfig."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fedward.config.limits import limit_problems
from fedward.config.settings import parse_yaml, read_yaml, validate
from fedward.config.study import StudyConfig
from fedward.errors import InputError

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent.parent / "presets").glob("*.yaml"))}
EDITION = 2  # raise it in a release that changes a preset, so that unfinished studies keep their recipes
TEXT_KEYS = (
    "name",
    "purpose",
    "classes",
    "start_from",
    "evaluation.only",
    "evaluation.model",
    "harmonisation.target",
    "synthetic.folder",
)


def load_study(study: str, changes: Sequence[str] = ()) -> StudyConfig:
    """A file may start from a preset with `extends: NAME`."""
    path = PRESETS.get(study, Path(study))
    if not path.is_file():
        raise InputError(
            f"'{study}' is neither a file, a model's folder nor a preset. The presets are: {', '.join(PRESETS)}."
        )
    content = read_yaml(path, text_keys=TEXT_KEYS)
    if (parent := content.pop("extends", None)) is not None:
        if str(parent) not in PRESETS:
            raise InputError(f"{path} extends '{parent}'. Name one of these presets: {', '.join(PRESETS)}.")
        content = _merge(read_yaml(PRESETS[parent]), content)
    content.setdefault("name", re.sub(r"[^A-Za-z0-9_.-]", "-", path.stem).strip("_.-")[:64] or "study")
    return build_study(content, changes, source=f"the study '{study}'")


def with_changes(study: StudyConfig, changes: Sequence[str]) -> StudyConfig:
    return build_study(
        study.model_dump(mode="json", exclude_unset=True), changes, source=f"the study '{study.name}'"
    )


def build_study(content: dict[str, Any], changes: Sequence[str], *, source: str) -> StudyConfig:
    for change in changes:
        content = _merge(content, _parse_change(change))
    study = validate(StudyConfig, content, source=source)
    if problems := limit_problems(study):
        raise InputError("\n  ".join([f"Mend these settings in {source}:", *problems]))
    return study


def _parse_change(change: str) -> dict[str, Any]:
    key, equals, text = change.partition("=")
    if not equals:
        raise InputError(f"--set {change} has no value. Write KEY=VALUE, as in --set rounds=5.")
    if key.strip() in (
        "purpose",
        "start_from",
    ):  # a sentence or a path, in which a colon or a '#' is not YAML
        return {key.strip(): text}
    try:
        value = parse_yaml(text, text_keys=TEXT_KEYS, under=key.strip())
    except yaml.YAMLError:
        raise InputError(f"Cannot read the value in --set {change}. Write it as in a YAML file.") from None
    if key in ("classes", "evaluation.only") and isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if key.startswith("evaluation.subgroups.") and not isinstance(value, list):
        return _parse_change(f"{key}=[{text}]")
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_sections else value
    return merged
