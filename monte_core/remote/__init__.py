"""The same launch on a box: shipping monte and the checkout, following the job, and bringing results home.

The laptop talks to `agent`, whose module path is fixed because running watchdogs know it.
"""
