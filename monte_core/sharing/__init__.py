"""The commands that move an experiment between machines: sync, push, pull and prune.

`fsck` rehashes all that they have moved.
"""
