"""Federated image classification for hospitals, on NVIDIA FLARE."""

__version__ = "0.1.0"
