"""The camera loop, its configuration, and the assembly of a running service."""
