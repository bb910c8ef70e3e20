"""State across frames: locators, tracks, motion gating and temporal voting."""
