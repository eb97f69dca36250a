"""Machines: their records, renting and ending them, the SSH connection, and the watchdog that ends an idle one.

Nothing here knows of runs on them; that is `remote`.
"""
