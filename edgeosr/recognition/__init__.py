"""`Recognizer`, and the changes to a bundle: registration, calibration and model update."""
