"""Attacks behind one interface: (model, ball, labels) -> perturbations."""
