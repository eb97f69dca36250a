"""What the core does for a plugin that is at work: processes, scratch folders, the log and grading.

Every process is on record before it starts, and nothing that it prints reaches the log unfiltered.
"""
