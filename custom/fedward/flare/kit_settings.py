"""`local/fedward.yaml` in a kit: the owner's own settings, which no job can change and FLARE never sends."""

from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field

from fedward.config.settings import Settings, read_yaml, validate
from fedward.paths import is_there
from fedward.storage.files import write_text

FILE = Path("local") / "fedward.yaml"


class KitSettings(Settings):
    """Relative paths start at the kit."""

    # A kit of version 1 lacks the guard and the settings for slow links. `fedward upgrade` adds them.
    format_version: Literal[1, 2] = 2
    # Server and admin: the consortium's sites. A job that names none is for all of them.
    sites: tuple[str, ...] = ()
    # Server: a folder for each study goes in here.
    studies: Path = Path("studies")
    # Server: the folder of the only study that it will run.
    study_folder: Path | None = None
    # Site: its folder, by site name. The default is `site`.
    site_folders: dict[str, Path] = Field(default_factory=dict)
    # Site: a lock file by which sites that share a machine take turns.
    turn_lock: Path | None = None

    def site_folder(self, kit: Path, name: str) -> Path:
        return kit / self.site_folders.get(name, "site")

    def write(self, kit: Path) -> None:
        content = self.model_dump(mode="json", exclude_defaults=True) | {"format_version": 2}
        write_text(kit / FILE, yaml.safe_dump(content, sort_keys=False))


def read_kit_settings(kit: Path) -> KitSettings:
    path = kit / FILE
    return (
        validate(KitSettings, read_yaml(path, text_keys=("sites", "site_folders")), source=str(path))
        if is_there(path)
        else KitSettings()
    )
