"""The same launch on a box: shipping monte and the checkout, following the job, and bringing results home.

`agent`, `job`, `box_context` and `installer` run on the box. The laptop reaches them by `link`, in `protocol`'s terms.
"""
