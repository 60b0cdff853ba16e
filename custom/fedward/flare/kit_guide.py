"""A kit's readme, in place of FLARE's, and the systemd unit of a server or a hospital."""

import json
import sys
from pathlib import Path

import jinja2

from fedward.flare.certificates import expiry, identity
from fedward.flare.kit_settings import read_kit_settings
from fedward.storage.files import write_text

README = "readme.txt"


def write_guide(kit: Path, role: str) -> None:
    name, config = identity(kit)[0], json.loads((kit / "startup" / f"fed_{role}.json").read_bytes())
    admin = config.get("admin")
    values = {
        "role": role,
        "name": name,
        "server": f"{admin['host']}:{admin['port']}" if admin else config["servers"][0]["service"]["target"],
        "site": read_kit_settings(kit).site_folder(Path(), name),
        "expires": expiry(kit),
        "unit": f"fedward-{'server' if role == 'server' else name}.service",
        # systemd would expand a single percent sign.
        "kit": str(kit.resolve()).replace("%", "%%"),
        "python_folder": str(Path(sys.executable).parent).replace("%", "%%"),
        "user": kit.stat().st_uid,
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fedward.flare"),
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    (kit / "startup" / README).unlink(missing_ok=True)
    write_text(kit / README, templates.get_template("readme.txt.j2").render(values))
    if role != "admin":
        write_text(kit / str(values["unit"]), templates.get_template("unit.service.j2").render(values))
