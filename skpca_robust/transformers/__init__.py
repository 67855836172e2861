"""The projectors, their synthesizers, and the schema encoder."""
