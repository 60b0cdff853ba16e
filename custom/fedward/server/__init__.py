"""The study's workflow, as functions over a Federation."""
