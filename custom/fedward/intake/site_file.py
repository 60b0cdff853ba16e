"""Writes a site.yaml that people can edit, and tells whether they have."""

import hashlib
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import jinja2
import yaml

from fedward.config.site_policy import ReleaseKind
from fedward.config.site_settings import SiteConfig
from fedward.storage.files import write_text

_SEAL = "\n# 'fedward site init' replaces this file only while it is unedited: "


def write_site_file(path: Path, config: SiteConfig) -> None:
    content = config.model_dump(mode="json")  # it leaves out the newer keys that have their defaults
    template = jinja2.Template((files("fedward.intake") / "templates/site.yaml.j2").read_text("utf-8"))
    body = template.render(
        config=content,
        setting=lambda key: _as_yaml({key: content[key]}),
        release=_as_yaml(content["release"]),
        release_kinds=get_args(ReleaseKind),
    )
    write_text(path, _sealed(f"{body}\n".encode()).decode())


def is_unedited(path: Path) -> bool:
    content = path.read_bytes()
    return content == _sealed(content.rpartition(_SEAL.encode())[0])


def _sealed(body: bytes) -> bytes:
    return body + f"{_SEAL}{hashlib.sha256(body).hexdigest()[:12]}\n".encode()


def _as_yaml(settings: dict[str, Any]) -> str:
    """One 'key: value' line for each setting, with lists in brackets."""
    lines = []
    for key, value in settings.items():
        inline = None if isinstance(value, list) else False
        lines.append(
            yaml.safe_dump({key: value}, default_flow_style=inline, allow_unicode=True, width=sys.maxsize)
        )
    return "".join(lines).rstrip("\n")
