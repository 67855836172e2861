"""A model as a few kinds of op, and the passes that evaluate it."""
