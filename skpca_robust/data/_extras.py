"""Import an optional dependency, or say how to get it."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def import_extra(name: str, extra: str | None = None) -> ModuleType:
    """Import the module `name`, which `extra` installs: by default, its namesake."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(
            f"This needs {name}, which failed to import ({error}). Install the extra: "
            f"pip install '.[{extra or name}]' in a checkout of skpca_robust."
        ) from error


def has_extra(module: str) -> bool:
    """Whether an optional dependency is installed."""
    return find_spec(module) is not None
