"""Scripts that run in Gym's interpreter, to prepare a config's tasks and to run its servers.
monte never imports them, and they never import monte."""
