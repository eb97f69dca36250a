"""Scripts that are copied beside a job and run on its nodes, with Python 3.9 or later and without monte."""
