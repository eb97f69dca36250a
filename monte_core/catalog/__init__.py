"""Environments, datasets and models: reading, freezing, finding and comparing them."""
