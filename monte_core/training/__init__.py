"""Training one chunk: `plan` resolves the recipe and the source, and `run` calls the trainer.

What the trainer leaves becomes a checkpoint only once it is verified and hashed.
"""
