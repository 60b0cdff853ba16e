"""Arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedward.errors import InputError
from fedward.paths import is_there


class Transport(StrEnum):
    simulator = "simulator"
    poc = "poc"
    local = "local"


Via = Annotated[Transport, typer.Option(help="FLARE's simulator, a FLARE POC, or this process alone.")]
SiteDir = Annotated[Path, typer.Argument(help="The folder for this site's settings, cache and reports.")]
Table = Annotated[Path, typer.Option(help="The CSV file to write.")]
Study = Annotated[
    str,
    typer.Argument(
        help="A YAML file, a preset such as breast-ultrasound, or a finished model's folder to test."
    ),
]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a study key. Repeatable.")
]
SiteFolders = Annotated[
    list[str], typer.Option("--site", metavar="NAME=DIR", help="A site folder or a data folder. Repeatable.")
]
SiteNames = Annotated[
    list[str] | None,
    typer.Option("--site", metavar="NAME", help="A site that takes part. The default is all."),
]
ShipCode = Annotated[
    bool, typer.Option("--ship-code", help="Put fedward's code in the job, for trials on a stock FLARE POC.")
]


def require_table(out: Path, header: str) -> None:
    """Only a command's own earlier output is replaced: a slip must not cost a hospital its label table."""
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"Give --out a file name that ends in .csv, not {out}.")
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            if file.read(len(header)) != header.encode():
                raise InputError(
                    f"{out} holds another table, which would be lost. Give another file with --out."
                )


def parse_sites(values: list[str]) -> dict[str, Path]:
    sites: dict[str, Path] = {}
    for value in values:
        name, _, text = value.partition("=")
        if not name or not text:
            raise InputError(f"--site {value} is incomplete. Write NAME=DIR, as in --site north=data/north.")
        folder = Path(text).expanduser()
        if name in sites:
            raise InputError(f"--site {name} is given twice. Give each site its own name.")
        if not (is_there(folder) and folder.is_dir()):
            raise InputError(
                f"Site {name}: the folder {folder} does not exist. Check the path after --site {name}=."
            )
        if twin := next((other for other, known in sites.items() if known.samefile(folder)), None):
            raise InputError(f"Sites {twin} and {name} are one folder. Give each site its own data.")
        sites[name] = folder
    return sites
