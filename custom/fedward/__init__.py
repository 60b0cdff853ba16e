"""Federated image classification for hospitals, on NVIDIA FLARE."""

import os

# Fetching a backbone should tell the model hub nothing else about the machine.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# An idle thread spins just long enough to bridge the gap between two small operations. Waking it each time would
# cost more than it gives, and OpenMP's usual long spin starves other processes that share the cores.
os.environ.setdefault("GOMP_SPINCOUNT", "5000")

__version__ = "0.2.0"
