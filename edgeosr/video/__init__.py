"""Frame sources, the video writer, the overlay and the window."""
