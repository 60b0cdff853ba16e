"""Federated image classification for hospitals, on NVIDIA FLARE."""

import os

# Fetching a backbone should tell the model hub nothing else about the machine.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
