"""A user's rows, labels and settings, read once."""
