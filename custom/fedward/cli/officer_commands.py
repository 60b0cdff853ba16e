"""`fedward site` commands for whoever answers for what leaves the hospital."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.options import SiteDir, Table, require_table
from fedward.errors import FedwardError, InputError


def screen(
    site_dir: SiteDir, image_dir: Annotated[Path, typer.Argument(help="Any folder of images.")], out: Table
) -> None:
    """Test whether each image is a copy, however altered, of one of this site's."""
    require_table(out, "image,verdict")
    from fedward.site.screen_folder import COLUMNS, screen_folder
    from fedward.storage.files import write_csv

    rows = screen_folder(site_dir, image_dir)
    write_csv(out, [COLUMNS, *rows])
    copies, passed, unread = (sum(row[1] == verdict for row in rows) for verdict in ("copy", "pass", ""))
    typer.echo(f"Copies: {copies}. Passed: {passed}. Unreadable: {unread}. See {out}.")
    typer.echo("An image that passes is not thereby anonymous.")


def approve(
    site_dir: SiteDir,
    batch: Annotated[
        str | None, typer.Argument(help="The batch's id. Without it, list those that wait.")
    ] = None,
    held_back: Annotated[str, typer.Option("--except", metavar="N,N,...", help="Images to hold back.")] = "",
    reject: Annotated[bool, typer.Option("--reject", help="Hold back all of them.")] = False,
) -> None:
    """Let a batch of synthetic images leave, after looking at its page."""
    from fedward.config.site_settings import load_site_config
    from fedward.site import outbox

    load_site_config(site_dir)
    if batch is None:
        if held_back or reject:
            raise InputError(f"Name the batch. `fedward site approve {site_dir}` lists those that wait.")
        waiting = [
            offer for offer in outbox.offers(site_dir) if outbox.approved_rows(site_dir, offer) is None
        ]
        for offer in waiting:
            typer.echo(
                f"The study '{offer.study.name}' asks for {len(offer.arrays['labels'])} synthetic images."
            )
            typer.echo(
                f"  Look at {outbox.page_of(site_dir, offer)}\n  Then: fedward site approve {shlex.quote(str(site_dir))} {offer.id}"
            )
        if not waiting:
            typer.echo("No images wait for approval.")
        return
    if not re.fullmatch(r"[0-9,; ]*", held_back):
        raise InputError(f"--except {held_back} is not a list of numbers. Write it as in --except 3,17.")
    numbers = {int(number) for number in re.findall(r"\d+", held_back)}
    offer, count = outbox.decide(site_dir, batch, held_back=numbers, reject=reject)
    typer.echo(
        f"{count} of {len(offer.arrays['labels'])} images may leave, for the study '{offer.study.name}' alone."
    )


def ledger(
    site_dir: SiteDir,
    seal: Annotated[
        str | None, typer.Option(help="A seal noted earlier, which must still be in the ledger.")
    ] = None,
) -> None:
    """Verify the record of what has left, and write the privacy officer's page."""
    from fedward.site.audit import PAGE, audit

    found = audit(site_dir, earlier_seal=seal)
    if found.problems:
        lines = "".join(f"\n  {problem}" for problem in found.problems[:10])
        raise FedwardError(
            f"The ledger has been altered:{lines}\nRestore it from a backup. See {site_dir / PAGE}."
        )
    size, images = (sum(getattr(entry, name) for entry in found.sent) for name in ("bytes", "images"))
    typer.echo(f"The ledger is intact: {len(found.sent)} replies, {size:,} bytes, {images} synthetic images.")
    if found.epsilon is not None:
        typer.echo(
            f"Spent: epsilon {found.epsilon:.2f}"
            + (f" of {found.budget.epsilon:g}." if found.budget else ".")
        )
    if found.account.seals:
        typer.echo(f"Seal: {found.account.seals[-1]}")
    typer.echo(f"Page: {site_dir / PAGE}")
