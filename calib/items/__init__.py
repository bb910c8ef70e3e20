"""The parts of the benchmark that locates, tracks and counts items."""
