"""Pages and tables from saved results."""
