"""The commands that move an experiment between machines: sync, push, pull, prune and adopt.

`fsck` rehashes all that they have moved.
"""
