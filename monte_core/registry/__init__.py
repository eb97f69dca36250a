"""Settings, and finding and loading plugins.

The rest of the core asks `Registry` for a plugin by kind, name or purpose, and never names one itself.
"""
