pytest_plugins = ["monte_core.testing"]
