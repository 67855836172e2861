"""Verifiers: (model, ball, criterion) -> the rows that are proved."""
