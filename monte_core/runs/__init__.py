"""A launch: plan, preflight, execute, verify, record."""
