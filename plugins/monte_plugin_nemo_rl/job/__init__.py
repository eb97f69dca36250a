"""Scripts that train, verify and export one chunk, starting at `monte_chunk.py`.
They are copied beside the chunk's config and run in NeMo RL's interpreter, which has no monte."""
