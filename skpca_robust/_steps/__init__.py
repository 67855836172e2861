"""Fitted scikit-learn steps, read as functions without torch."""
