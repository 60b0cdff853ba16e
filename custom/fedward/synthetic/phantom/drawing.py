"""Phantoms by the batch: descriptors, then a mass in tissue, then its acoustics, then the scanner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fedward.sampling import derive_seed
from fedward.synthetic.phantom.acoustics import transmission_db
from fedward.synthetic.phantom.draws import Draws
from fedward.synthetic.phantom.frame import draw_frame
from fedward.synthetic.phantom.lexicon import Descriptors, draw_descriptors
from fedward.synthetic.phantom.mass import draw_mass, set_into
from fedward.synthetic.phantom.scanner import Scanner, scan, with_marks
from fedward.synthetic.phantom.tissue import tissue_echoes_db

# Raise this with any change to what a seed draws. It names the server's cached work.
SIMULATOR_VERSION = 1
BATCH_SIZE = 16
POOL_SCANNER = Scanner()
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Phantoms:
    """The pictures are square, as if each scan had been stretched to fit."""

    images: Tensor  # (N, S, S), 8 bits
    masks: Tensor  # (N, S, S), 255 inside the mass
    aspect: Tensor  # (N,), each scan's true width over its depth
    descriptors: Descriptors

    @property
    def labels(self) -> Tensor:
        """(N,), 1 for malignant."""
        return self.descriptors.malignant.flatten().long()


@torch.no_grad()
def simulate(draws: Draws, described: Descriptors, *, size: int, scanner: Scanner = POOL_SCANNER) -> Phantoms:
    """The draws do not depend on the descriptors, so one seed can show the same breast with another mass."""
    frame = draw_frame(draws, size)
    mass = draw_mass(draws, frame, described)
    echoes_db = set_into(tissue_echoes_db(draws, frame, mass, described), draws, mass, described)
    echoes_db = echoes_db + transmission_db(draws, frame, mass, described)
    grey = with_marks(scan(echoes_db, draws, frame, scanner), draws, frame, mass, scanner)
    masks = mass.mask & (frame.scanned > 0)
    return Phantoms((grey * 255).round().byte(), masks.byte() * 255, frame.aspect.flatten(), described)


def phantom_batches(
    count: int,
    *,
    seed: int,
    size: int,
    scanner: Scanner = POOL_SCANNER,
    labels: Sequence[int] = (0, 1),
    device: torch.device = CPU,
) -> Iterator[Phantoms]:
    """Whole batches that hold `count` phantoms or more, whose classes repeat `labels`.

    A larger count begins with the phantoms of a smaller one.
    """
    for start in range(0, count, BATCH_SIZE):
        draws = Draws(BATCH_SIZE, derive_seed("phantoms", seed, start), device)
        own = torch.tensor([labels[(start + at) % len(labels)] for at in range(BATCH_SIZE)], device=device)
        yield simulate(draws, draw_descriptors(draws, own), size=size, scanner=scanner)
