"""Exporting the bytes that the claim scored, with a model card and the evidence.

`verify` checks such a folder with nothing else at hand.
"""
