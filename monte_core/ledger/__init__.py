"""The data root: write-once records, locks and the index."""
