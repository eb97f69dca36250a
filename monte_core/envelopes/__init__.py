"""A person's advance approval of launches, for one experiment on one data root.

Every launch passes `gate` first. It is not a plugin, since a gate must not be something to switch off.
"""
