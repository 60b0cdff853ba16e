"""`local/fedward.yaml` in a kit: the owner's own settings, which no job can change and FLARE never sends."""

from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field

from fedward.core.settings import Settings, read_yaml, validate
from fedward.core.storage import write_text

FILE = Path("local") / "fedward.yaml"


class KitSettings(Settings):
    """Relative paths start at the kit."""

    format_version: Literal[1] = 1
    # Server and admin: the consortium's sites. A job that names none is for all of them.
    sites: tuple[str, ...] = ()
    # Server: a folder for each study goes in here.
    studies: Path = Path("studies")
    # Server: the folder of the only study that it will run.
    study_folder: Path | None = None
    # Site: its folder, by site name. The default is `site`.
    site_folders: dict[str, Path] = Field(default_factory=dict)
    # Site, when one person runs them all on one machine: a lock file by which they take turns.
    # Their synthetic images then wait for no review.
    turn_lock: Path | None = None

    def write(self, kit: Path) -> None:
        content = {"format_version": 1, **self.model_dump(mode="json", exclude_defaults=True)}
        write_text(kit / FILE, yaml.safe_dump(content, sort_keys=False))


def read_kit_settings(kit: Path) -> KitSettings:
    path = kit / FILE
    return validate(KitSettings, read_yaml(path), source=str(path)) if path.exists() else KitSettings()
