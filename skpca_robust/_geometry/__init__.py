"""Balls cut by boxes: linear maximiser, step and projection."""
