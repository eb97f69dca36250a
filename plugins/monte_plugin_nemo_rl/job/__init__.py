"""Scripts that are copied beside a chunk's config and run in NeMo RL's interpreter, which has no monte."""
