"""Certificates behind one interface: (model, ball, labels) -> proved rows."""
