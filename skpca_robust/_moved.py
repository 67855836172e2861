"""Formats 1 to 3 named a class by its private module. Later ones use its public path."""

import sys
from types import ModuleType
from typing import Any

_OLD_MODULES = {
    "_evasion": ["_margin"],
    "_synthesis": ["_ctgan"],
    "_threat": ["_threat"],
    "_utils": ["_columns"],
    "network": ["_classifier", "_pipeline", "_private"],
    "projection": ["_pca", "_private", "_random", "_synthetic"],
    "robustness": [
        *("_comparison_result", "_guard", "_guard_result", "_radius", "_result"),
        "_scorer",
    ],
    "privacy": [
        *("_ctgan", "_informed", "_membership", "_membership_result"),
        *("_reconstruction", "_reconstruction_result", "_schema", "_synthetic_pca"),
    ],
}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():
            raise AttributeError(name)
        return getattr(sys.modules["skpca_robust"], name)


def register_old_modules() -> None:
    """Let pickle and skops find each class where it was, without loading it yet."""
    for package, modules in _OLD_MODULES.items():
        paths = [f"{package}.{module}" for module in modules]
        # That package is still there.
        for path in paths + [package] * (package != "privacy"):
            sys.modules[f"skpca_robust.{path}"] = _OldModule(f"skpca_robust.{path}")
