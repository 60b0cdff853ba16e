"""The base of every config model, and the way from a YAML file to one with readable errors."""

import difflib
from collections.abc import Collection, Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, get_args

import yaml
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, ValidationError

from fedward.errors import Damaged, InputError

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
# No ':' or '/', which would make timm fetch a definition from the internet at each site.
Backbone = Annotated[str, Field(pattern=r"^[\w.-]+$")]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Day = Annotated[date, PlainSerializer(date.isoformat)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]


class Settings(BaseModel):
    """Frozen, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_by_name=True)


def added_key(default: Any, **bounds: Any) -> Any:
    """A key that release 0.1 lacked, with that release's behaviour as its default.

    It is written out only when it has another value. So a study of that release keeps the digest that its
    checkpoints and the sites' ledgers know it by.
    """
    return Field(default, exclude_if=lambda value: value == default, **bounds)


_TEXT = "tag:yaml.org,2002:str"


def read_yaml(path: Path, *, text_keys: Collection[str] = ()) -> dict[str, Any]:
    try:
        content = parse_yaml(path.read_bytes(), text_keys=text_keys)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. Mend it here:\n{error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write them as 'key: value' lines.")
    return content


def parse_yaml(text: str | bytes, *, text_keys: Collection[str], under: str = "") -> Any:
    """As `yaml.safe_load`, but a repeated key is an error, and keys stay as they were typed.

    So do the values of the dotted `text_keys`: YAML would make 7 of 007, and false of "no". `under` is the
    key whose value `text` is.
    """
    loader = yaml.SafeLoader(text)
    if (root := loader.get_single_node()) is None:
        return None
    _keep_text(root, under, text_keys, set())
    return loader.construct_document(root)


def _keep_text(node: yaml.Node, key: str, text_keys: Collection[str], seen: set[int]) -> None:
    if id(node) in seen:  # an alias
        return
    seen.add(id(node))
    if isinstance(node, yaml.ScalarNode) and key in text_keys and not node.tag.endswith(":null"):
        node.tag = _TEXT
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_text(item, key, text_keys, seen)
    elif isinstance(node, yaml.MappingNode):
        names = set()
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode) or name.tag.endswith(":merge"):
                continue
            if name.value in names:
                problem = f"'{name.value}' is given twice, and one would undo the other. Join the two"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=name.start_mark)
            names.add(name.value)
            name.tag = _TEXT
            _keep_text(value, key if key in text_keys else f"{key}.{name.value}".lstrip("."), text_keys, seen)


def validate[S: Settings](model: type[S], content: Mapping[str, Any], *, source: str) -> S:
    """Build `model`, or raise an InputError that lists every wrong key of `source`."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        lines = "\n".join(f"  {_explain(model, fault)}" for fault in error.errors())
        raise InputError(f"Mend these settings in {source}:\n{lines}") from None


def _explain(model: type[BaseModel], fault: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] != "extra_forbidden":
        message = fault["msg"].removeprefix("Value error, ")
        return f"{key}: {message}" if key else message
    known = _keys_under(model, fault["loc"][:-1])
    close = difflib.get_close_matches(str(fault["loc"][-1]), known, n=1)
    hint = f"Did you mean '{close[0]}'?" if close else f"The keys here are: {', '.join(known)}."
    return f"{key}: unknown key. {hint}"


def _keys_under(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    for part in location:
        if part in model.model_fields:
            annotation = model.model_fields[str(part)].annotation
            kinds = [annotation, *get_args(annotation)]
            model = next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), model)
    return list(model.model_fields)


def check_format(found: object, expected: int, path: Path) -> None:
    if found is None:
        raise Damaged(f"{path} has no format version, so it is damaged or not fedward's. Restore the file.")
    if found not in range(1, expected + 1):
        raise InputError(
            f"{path} has format version {found}, and this fedward reads up to version {expected}. "
            "Use the release that wrote it, or a later one."
        )
