"""The same launch in the background or on a box: starting it there, following it, and bringing results home.

`agent`, `job`, `box_context` and `installer` run on the box. The laptop reaches them by `link`, in `protocol`'s terms.
"""
