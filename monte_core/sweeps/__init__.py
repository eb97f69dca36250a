"""`monte sweep`: several settings tried by synchronous halving, as ordinary chunks and evals. It never claims.

The rules are in `evidence/halving.py`, where `status` can reach them.
"""
