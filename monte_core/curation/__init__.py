"""Making and checking training data: `dataset generate` and `dataset check`.

Neither is evidence for a claim, and neither takes or shows an exam's prompts.
"""
