"""Each image's label, patient and masks, from tables and file names."""
