"""`fedward site` commands for whoever answers for what leaves the hospital."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.options import SiteDir, Table, require_table
from fedward.errors import FedwardError, InputError

if TYPE_CHECKING:
    from fedward.site.ledger import StudyDecision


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
    request: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="A study's request, or a batch of images. Without it, list them."
        ),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who decides. The default is your account's name.")
    ] = None,
    reject: Annotated[
        bool,
        typer.Option(
            "--reject", "--refuse", "--withdraw", help="Refuse a study or a batch, or withdraw from it."
        ),
    ] = False,
    without_images: Annotated[
        bool,
        typer.Option("--without-images", help="Join the study, but give it no synthetic image or generator."),
    ] = False,
    held_back: Annotated[str, typer.Option("--except", metavar="N,N,...", help="Images to hold back.")] = "",
) -> None:
    """Approve, refuse or withdraw a study or a batch of synthetic images, after reading its page."""
    from fedward.config.site_settings import load_site_config
    from fedward.site import proposals

    load_site_config(site_dir)
    if request is None:
        if held_back or reject or without_images:
            raise InputError(f"Give an id. `fedward site approve {site_dir}` lists what waits.")
        _list_studies(site_dir)
        _list_batches(site_dir)
        return
    proposal = next((it for it in proposals.proposals(site_dir) if it.id == request.strip().lower()), None)
    if proposal is None:
        _decide_batch(site_dir, request, held_back, reject=reject or without_images, officer=by)
        return
    if held_back:
        raise InputError(
            f"{proposal.id} is a study, and --except is for a batch of images. Try --without-images."
        )
    decision = proposals.decide(
        site_dir, proposal, approve=not reject, pictures=not without_images, officer=by
    )
    typer.echo(f"The study '{proposal.name}' is {_standing(decision)}.")
    if decision.verdict == "withdrawn":
        typer.echo("From now on it gets only a code that says so. What has left cannot be called back.")


def _standing(decision: StudyDecision) -> str:
    until = f", until {decision.until:%Y-%m-%d}" if decision.until else ""
    kinds = f", for {', '.join(decision.releases).replace('_', ' ')}" if decision.releases else ""
    return f"{decision.verdict} by {decision.officer}{until}{kinds}"


def _list_studies(site_dir: Path) -> None:
    from fedward.site import consent, proposals
    from fedward.site.ledger import read

    account, waiting = read(site_dir), []
    for proposal in proposals.proposals(site_dir):
        if (decision := proposal.decision(account)) and consent.state_of(decision) != "expired":
            typer.echo(f"{proposal.id}  '{proposal.name}' is {_standing(decision)}.")
        else:
            waiting.append(
                (proposal, "asks again, as its approval has expired" if decision else "asks for approval")
            )
    for proposal, asks in waiting:
        typer.echo(
            f"The study '{proposal.name}', from {proposal.submitter or 'an unknown submitter'}, {asks}."
        )
        _point_to(proposals.page_of(site_dir, proposal), site_dir, proposal.id)
    if not waiting:
        typer.echo("No study waits for approval.")


def _list_batches(site_dir: Path) -> None:
    from fedward.site import outbox

    waiting = [offer for offer in outbox.offers(site_dir) if outbox.approved_rows(site_dir, offer) is None]
    for offer in waiting:
        typer.echo(f"The study '{offer.study.name}' asks for {len(offer.arrays['labels'])} synthetic images.")
        _point_to(outbox.page_of(site_dir, offer), site_dir, offer.id)
    if not waiting:
        typer.echo("No images wait for approval.")


def _point_to(page: Path, site_dir: Path, request: str) -> None:
    typer.echo(f"  Look at {page}\n  Then: fedward site approve {shlex.quote(str(site_dir))} {request}")


def _decide_batch(site_dir: Path, batch: str, held_back: str, *, reject: bool, officer: str | None) -> None:
    from fedward.site import outbox

    if not re.fullmatch(r"[0-9,; ]*", held_back):
        raise InputError(f"--except {held_back} is not a list of numbers. Write it as in --except 3,17.")
    numbers = {int(number) for number in re.findall(r"\d+", held_back)}
    offer, count = outbox.decide(site_dir, batch, held_back=numbers, reject=reject, officer=officer)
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
    from fedward.flare.certificates import hospital_of
    from fedward.site.audit import PAGE, audit
    from fedward.site.membership import in_words

    found = audit(site_dir, hospital=hospital_of(site_dir), earlier_seal=seal)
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
    if tested := [(entry.study, entry.membership) for entry in found.account.entries if entry.membership]:
        typer.echo(f"Membership test of '{tested[-1][0]}': {in_words(tested[-1][1])}")
    if found.account.seals:
        typer.echo(f"Seal: {found.account.seals[-1]}")
    typer.echo(f"Page: {site_dir / PAGE}")
