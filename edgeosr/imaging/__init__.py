"""Decoding, preprocessing, boxes and regions, dataset directories and frame selection."""
