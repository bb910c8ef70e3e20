"""Storage: the manifest, the class store, the inbox and packs."""
