"""Files that are written whole or not at all, and the folders of a model and a run."""
