"""Inference engines, backend selection and verification."""
