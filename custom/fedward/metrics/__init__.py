"""AUC, intervals, calibration and the threshold."""
