"""Reading users' files: CSV, JSON, Parquet, Excel and hub datasets become the same rows, and can be split.

It is a leaf: it knows nothing of data roots, experiments or plugins.
"""
