"""The web console: one page, and the JSON API behind it."""
