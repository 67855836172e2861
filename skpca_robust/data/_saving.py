"""How a saved object names its class."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)


def saved_by_name(kind: Class) -> Class:
    """Have pickle and skops look for it in the package itself, wherever it is defined."""
    kind.__module__ = "skpca_robust"
    return kind
