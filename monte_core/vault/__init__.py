"""The team's shared store: verified sync, push and fetch over any storage plugin.

Sync is a set union of objects that never change. `keys` names every one of them.
"""
