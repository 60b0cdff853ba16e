"""Seeds that depend on where in a study they are used, so that a resumed study repeats an unbroken one."""

import hashlib


def derive_seed(*place: str | int) -> int:
    """For example derive_seed(study.seed, "train", site, round_index)."""
    return int.from_bytes(hashlib.sha256(repr(place).encode()).digest()[:7])
