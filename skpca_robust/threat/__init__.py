"""A threat, and the region that it allows around each row."""
