"""Modules that saved objects name, and that the package does not have."""

import sys
from types import ModuleType
from typing import Any

# The module in the pickle, and the public class that it looks for there.
_MOVED = {
    "attacks._margin": "MarginAttack",
    "privacy._ctgan": "CTGANSynthesizer",
    "privacy._synthetic_pca": "SyntheticPCA",
}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name != _MOVED[self.__name__.partition(".")[2]]:
            raise AttributeError(name)
        return getattr(sys.modules["skpca_robust"], name)


def register_old_modules() -> None:
    """Let pickle and skops find each moved class, without loading it yet."""
    sys.modules["skpca_robust.attacks"] = package = ModuleType("skpca_robust.attacks")
    package.__path__ = []
    for path in _MOVED:
        sys.modules[f"skpca_robust.{path}"] = _OldModule(f"skpca_robust.{path}")
