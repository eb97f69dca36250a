"""From a request to a recorded run: lock, sync, plan, preflight, approve, execute. Start at `pipeline`.

It is the top of the kernel, and the same on a laptop and on a box.
"""
