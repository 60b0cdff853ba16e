"""The base of every config model, and the way from a YAML file to one with readable errors."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedward.core.errors import InputError

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
# No ':' or '/', which would make timm fetch a definition from the internet at each site.
Backbone = Annotated[str, Field(pattern=r"^[\w.-]+$")]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Frozen, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. Mend it here:\n{error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write them as 'key: value' lines.")
    return content


def validate(model: type[S], content: Mapping[str, Any], *, source: str) -> S:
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
