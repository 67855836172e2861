"""Attacks: (model, ball, criterion) -> a point for each row."""
