"""Training, on a workstation with the `train` extra."""
