"""From one FLARE project file to a kit per participant, each with its policy in place."""

import contextlib
import io
import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from nvflare.lighter.constants import CtxKey
from nvflare.lighter.prov_utils import prepare_builders
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner

from fedward.config.settings import read_yaml
from fedward.errors import InputError
from fedward.flare.certificates import expiry
from fedward.flare.job import check_site_names
from fedward.flare.kit_guide import write_guide
from fedward.flare.kit_settings import FILE, KitSettings, read_kit_settings
from fedward.flare.policy import protect
from fedward.paths import is_there

BUILDERS = [
    {"path": f"nvflare.lighter.impl.{name}"}
    for name in ("workspace.WorkspaceBuilder", "static_file.StaticFileBuilder", "cert.CertBuilder")
]
# It holds the root key, which signs the kit of a hospital that joins later.
AUTHORITY = "authority"


@dataclass(frozen=True)
class Kit:
    name: str
    role: str  # server, client or admin
    folder: Path
    expires: datetime


def provision(project_file: Path, out: Path) -> list[Kit]:
    """Running it again adds new participants, and keeps every certificate, site folder and study."""
    project = {"api_version": 3, "builders": BUILDERS, **read_project(project_file)}
    roles = participants(project, project_file)
    if not is_there(out / AUTHORITY) and (
        held := [name for name in roles if is_there(out / name / "startup")]
    ):
        raise InputError(
            f"{out / held[0]} is a kit whose keys would be replaced, since {out / AUTHORITY} is missing. "
            "Put that folder back, or give another --out."
        )
    built = _run_flare(project, project_file, out / AUTHORITY)
    for name in roles:
        shutil.copytree(built / name, out / name, dirs_exist_ok=True)
        (out / name).chmod(0o700)
    shutil.rmtree(built)
    configure_kits(out, roles)
    for name, role in roles.items():
        write_guide(out / name, role)
    for name in (name for name, role in roles.items() if role == "client"):
        (out / name / "site").mkdir(exist_ok=True)
        given, placed = project_file.parent / name / "site.yaml", out / name / "site" / "site.yaml"
        if given.exists() and not placed.exists():
            shutil.copy(given, placed)
    return [Kit(name, role, out / name, expiry(out / name)) for name, role in roles.items()]


def read_project(path: Path) -> dict[str, Any]:
    return read_yaml(path, text_keys=("name", "participants.name", "participants.org"))


def participants(project: dict[str, Any], source: Path) -> dict[str, str]:
    """Each participant's type, by name."""
    try:
        names = [str(entry["name"]) for entry in project["participants"]]
        roles = {str(entry["name"]): entry["type"] for entry in project["participants"]}
    except KeyError, TypeError:
        raise InputError(f"{source} needs `participants`, each with a name, a type and an org.") from None
    kinds = list(roles.values())
    if kinds.count("server") != 1 or set(kinds) != {"server", "admin", "client"} or len(roles) < len(names):
        raise InputError(
            f"{source} needs one server, an admin and a client per hospital, each with its own name."
        )
    check_site_names([name for name, role in roles.items() if role == "client"])
    return roles


def configure_kits(folder: Path, roles: dict[str, str]) -> None:
    sites = tuple(name for name, role in roles.items() if role == "client")
    for name, role in roles.items():
        kit = folder / name
        protect(kit, role)
        settings = read_kit_settings(kit)
        if role != "client":
            settings = settings.model_copy(update={"sites": sites})
        elif not (kit / FILE).exists():
            settings = KitSettings(site_folders={name: Path("site")})
        settings.write(kit)


def upgrade_kit(kit: Path) -> list[Path]:
    """Give a kit of an earlier release today's policy. It needs no key. Returns a hospital's site folders."""
    roles = [
        role for role in ("client", "server", "admin") if (kit / "startup" / f"fed_{role}.json").is_file()
    ]
    if not roles or not (kit / FILE).is_file():
        raise InputError(f"{kit} is not a kit from `fedward provision`. Give the folder that holds {FILE}.")
    settings = read_kit_settings(kit)
    protect(kit, roles[0])
    settings.write(kit)
    write_guide(kit, roles[0])
    folders = [kit / folder for folder in settings.site_folders.values()] or [kit / "site"]
    return folders if roles[0] == "client" else []


def _run_flare(project: dict[str, Any], source: Path, workspace: Path) -> Path:
    workspace.mkdir(parents=True, exist_ok=True, mode=0o700)
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            builders = prepare_builders(project)
            context = Provisioner(str(workspace.absolute()), builders).provision(prepare_project(project))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"FLARE cannot use {source}: {error}. Mend the file, and provision again.") from None
    if not context.get(CtxKey.CURRENT_PROD_DIR):
        raise InputError(f"FLARE cannot use {source}. Mend the file, and provision again.\n{said.getvalue()}")
    return Path(context[CtxKey.CURRENT_PROD_DIR])
