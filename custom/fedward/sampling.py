"""Repeatable draws: seeds that depend on their place in a study, and even subsamples."""

import hashlib


def derive_seed(*place: str | int) -> int:
    """For example derive_seed(study.seed, "train", site, round_index)."""
    return int.from_bytes(hashlib.sha256(repr(place).encode()).digest()[:7])


def subsample(most: int, of: int) -> slice:
    """Takes no more than `most` rows, evenly through all of them."""
    return slice(None, None, max(1, -(-of // max(1, most))))
