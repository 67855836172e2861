"""The scorer, the curve, the radius, the comparison and the guard."""
