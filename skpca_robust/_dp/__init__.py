"""Differential privacy: mechanisms, clipping and accounting."""
