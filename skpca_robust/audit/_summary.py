"""The words that all audits' results share."""

from typing import Any

from ..data._records import Table


def describe(result: Any, figures: str) -> str:
    """Put a verdict before the figures, and what it does not cover after them."""
    if result.leak_detected is None:
        figures = f"{figures}; {result.doubt}"
    rest = ", ".join(result.unexamined)
    rest = rest and f"; not examined: {rest}"
    return f"{type(result).__name__}({_verdict(result)}: {figures}{rest})"


def tabulate(result: Any, figures: dict[str, Any]) -> Table:
    """Do the same in a table, without the figures that are empty."""
    low, high = result.interval
    (name, score), *others = figures.items()
    rows = [
        (name, f"{score:.3f}, 95% interval {low:.3f} to {high:.3f}"),
        *others,
        ("why no verdict", result.leak_detected is None and result.doubt),
        ("not examined", ", ".join(result.unexamined)),
    ]
    return [("verdict", _verdict(result)), *(row for row in rows if row[1])]


def _verdict(result: Any) -> str:
    if result.leak_detected is None:
        return "NO VERDICT"
    return "LEAK DETECTED" if result.leak_detected else "no leak detected"
