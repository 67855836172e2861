"""Import an optional dependency, or say how to get it."""

from importlib import import_module
from types import ModuleType


def import_extra(name: str) -> ModuleType:
    """Import the package `name`, which the extra of the same name installs."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(
            f"This needs {name}, which failed to import ({error}). Install the extra: "
            f"pip install '.[{name}]' in a checkout of skpca_robust."
        ) from error
