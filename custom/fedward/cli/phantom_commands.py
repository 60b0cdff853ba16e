"""The command that writes phantoms."""

from pathlib import Path
from typing import Annotated

import typer

MAX_PHANTOMS = 1_000_000


def phantoms(
    out: Annotated[Path, typer.Option(help="The folder for the images, the masks and labels.csv.")],
    count: Annotated[
        int, typer.Option(min=1, max=MAX_PHANTOMS, help="Half are benign, and half malignant.")
    ] = 100,
    seed: Annotated[int, typer.Option(min=0, help="The same seed draws the same phantoms.")] = 0,
) -> None:
    """Draw breast ultrasound of no patient, and write it as an export with masks."""
    from fedward.storage.files import require_unused
    from fedward.synthetic.phantom.exports import TABLE, write_phantoms

    require_unused(out, ["images", TABLE], "Give another --out.")
    write_phantoms(out, count, seed=seed)
    typer.echo(f"Wrote {count} phantoms to {out}. {TABLE} gives the class and the descriptors of each.")
