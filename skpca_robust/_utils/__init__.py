"""Validation of rows, labels and parameters; intervals."""
