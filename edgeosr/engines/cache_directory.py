"""The per-user cache for compiled models."""

from pathlib import Path


def get_cache_directory() -> Path:
    """Return the directory without creating it. On Linux it is `$XDG_CACHE_HOME/edgeosr`."""
    # Imported here, because the CPU backend has no cache and should not pay for the import.
    import platformdirs

    return platformdirs.user_cache_path("edgeosr", appauthor=False)
