"""From an image export and a spreadsheet to a checked, cached cohort."""
