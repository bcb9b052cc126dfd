"""The SQLite checkpoint container and its JSON codec."""
