"""Synthetic images that wait at a site until a person has seen each beside its nearest real image."""

import hashlib
import shlex
from collections.abc import Collection
from pathlib import Path

import numpy as np

from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.site import ledger
from fedward.site.proposals import ID_LENGTH, signature
from fedward.storage import packing
from fedward.storage.packing import Arrays, digest
from fedward.storage.pages import write_page
from fedward.synthetic.screened_batch import ScreenedBatch

FOLDER = "outbox"


class Offer(ScreenedBatch):
    study: StudyConfig

    @property
    def seal(self) -> str:
        """Binds a decision to these exact images and labels, and to this study."""
        return hashlib.sha256(f"{self.study.key} {digest(leaving(self))}".encode()).hexdigest()

    @property
    def id(self) -> str:
        return self.seal[:ID_LENGTH]


class Review(packing.Stored):
    seal: str
    approved: tuple[int, ...]  # rows


def leaving(batch: ScreenedBatch, rows: Collection[int] | None = None) -> Arrays:
    chosen = slice(None) if rows is None else np.array(list(rows), np.int64)
    return {name: batch.arrays[name][chosen] for name in ("images", "labels")}


def page_of(site_dir: Path, offer: Offer) -> Path:
    return site_dir / FOLDER / f"{offer.id}.html"


def put(site_dir: Path, offer: Offer) -> None:
    page, arrays = page_of(site_dir, offer), offer.arrays
    rows = np.argsort(-arrays["scores"], kind="stable").tolist()
    write_page(
        page,
        "fedward.site",
        "review.html.j2",
        offer=offer,
        site_dir=shlex.quote(str(site_dir)),
        rows=rows,
        **arrays,
    )
    packing.save(page.with_suffix(".offer"), offer)


def approved_rows(site_dir: Path, offer: Offer) -> tuple[int, ...] | None:
    """None until somebody has decided."""
    review = packing.load(page_of(site_dir, offer).with_suffix(".review"), Review)
    return review.approved if review and review.seal == offer.seal else None


def offers(site_dir: Path) -> list[Offer]:
    found = (packing.load(path, Offer) for path in sorted((site_dir / FOLDER).glob("*.offer")))
    return [offer for offer in found if offer]


def decide(
    site_dir: Path,
    offer_id: str,
    *,
    held_back: Collection[int],
    reject: bool = False,
    officer: str | None = None,
) -> tuple[Offer, int]:
    """Approve all but the images with these numbers, which count from 1. Returns how many may leave."""
    offer = next((offer for offer in offers(site_dir) if offer.id == offer_id.strip().lower()), None)
    if offer is None:
        raise InputError(
            f"Nothing waits under '{offer_id}'. `fedward site approve {site_dir}` lists what does."
        )
    count = len(offer.arrays["labels"])
    if unknown := [number for number in held_back if not 1 <= number <= count]:
        raise InputError(f"There is no image {unknown[0]}: the page numbers them from 1 to {count}.")
    rows = () if reject else tuple(row for row in range(count) if row + 1 not in held_back)
    note = f"{offer.id}: {len(rows)} of {count} images approved by {signature(officer)}"
    ledger.record(site_dir, study=offer.study.name, kind="review", blob=b"", note=note)
    packing.save(page_of(site_dir, offer).with_suffix(".review"), Review(seal=offer.seal, approved=rows))
    return offer, len(rows)
