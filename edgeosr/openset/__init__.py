"""Decision rules, threshold calibration, folds and metrics on NumPy arrays."""
