"""Training loops for classifiers and generators."""
