"""Synthetic images: the generators, their training, and the screening of their samples."""
