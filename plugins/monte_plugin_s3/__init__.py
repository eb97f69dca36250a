"""A bundled monte plugin."""
