"""Scripts that check a cluster's nodes and start a job's command on them.
They are copied beside the job, and run with Python 3.9 or later and without monte."""
