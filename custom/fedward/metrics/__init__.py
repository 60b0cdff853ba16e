"""AUC and its interval."""
