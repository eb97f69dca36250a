"""Scripts that run in Gym's interpreter. monte never imports them, and they never import monte."""
