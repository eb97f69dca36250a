"""Verified push, fetch and sync over any storage plugin. docs/storage-format.md lists the keys."""
