"""The words that all audits' results share."""

from typing import Any


def describe(result: Any, figures: str) -> str:
    """Put a verdict before the figures, and what it does not cover after them."""
    verdict = "LEAK DETECTED" if result.leak_detected else "no leak detected"
    if result.leak_detected is None:
        verdict, figures = "NO VERDICT", f"{figures}; {result.doubt}"
    rest = ", ".join(result.unexamined)
    rest = rest and f"; not examined: {rest}"
    return f"{type(result).__name__}({verdict}: {figures}{rest})"
