"""Samples that have passed screening. It needs no PyTorch, so that `fedward site approve` starts quickly."""

from fedward.protocol.messages import Screening
from fedward.storage import packing


class ScreenedBatch(packing.Stored):
    """`arrays` are screened `images`, their `labels`, and each one's `nearest` real image and `scores`."""

    screening: Screening
    threshold: float
