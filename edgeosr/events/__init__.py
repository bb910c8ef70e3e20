"""Events, and their delivery to outputs."""
