"""What is frozen before any run: environments, datasets, models, and the experiment that pins them.

It also finds them again by name, and checks that they have not changed.
"""
