"""Federated image classification for hospitals, on NVIDIA FLARE."""

import os

# Fetching a backbone should tell the model hub nothing else about the machine.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Idle threads that spin are no faster, and slow everything down when FLARE's processes share the cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__version__ = "0.1.0"
