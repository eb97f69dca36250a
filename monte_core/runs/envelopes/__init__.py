"""A person's advance approval for one experiment on one data root."""
