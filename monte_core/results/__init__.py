"""Reading what runs recorded: deltas, status, diffs, exports and logs. Nothing here writes a record.

Start at `OpenExperiment`. A sealed exam's scores stay blind in every view until the claim.
"""
