"""Breast ultrasound of no patient, drawn from the BI-RADS lexicon and a model of the scanner."""
