"""The explorer: one self-contained HTML page."""
