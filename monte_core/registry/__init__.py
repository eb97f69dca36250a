"""Settings, and finding and loading plugins."""
