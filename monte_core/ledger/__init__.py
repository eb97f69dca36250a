"""The data root: write-once records that pin each other by hash, locks, and the index, which is only a cache.

`Ledger` says where an experiment's records are, and `RunFolder` what a run's folder holds.
"""
