"""Adding rivals to an experiment, listing them, and saving a fair one for use.

A rival is added by an ordinary eval whose plan names it, so it exists exactly when it has been scored.
"""
