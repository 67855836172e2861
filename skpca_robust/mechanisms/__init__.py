"""Noise, the events that state its cost, and their accounting."""
