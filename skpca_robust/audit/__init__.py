"""Attacks on privacy: membership and reconstruction."""
