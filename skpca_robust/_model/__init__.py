"""A fitted pipeline as a function, with one forward and one backward pass."""
