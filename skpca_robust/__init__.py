"""PCA for adversarial robustness, and audits of what a PCA gives away."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._moved import register_old_modules

if TYPE_CHECKING:
    from . import datasets
    from ._evasion._margin import MarginAttack
    from ._onnx._export import to_onnx
    from ._synthesis._ctgan import CTGANSynthesizer
    from ._threat._threat import Threat
    from .network._classifier import RobustMLPClassifier
    from .network._pipeline import Pipeline, make_pipeline
    from .network._private import DPMLPClassifier
    from .plot._changed_columns import ChangedColumnsDisplay
    from .plot._comparison import ComparisonDisplay
    from .plot._robustness_curve import RobustnessCurveDisplay
    from .plot._search_curve import SearchCurveDisplay
    from .privacy._budget import set_privacy_budget
    from .privacy._informed import InformedReconstructionAttack
    from .privacy._membership import MembershipInferenceAttack
    from .privacy._membership_result import MembershipResult
    from .privacy._reconstruction import ReconstructionAttack
    from .privacy._reconstruction_result import ReconstructionResult
    from .privacy._report import PrivacyReport, privacy_report
    from .privacy._schema import SchemaEncoder
    from .projection._pca import PCAProjector
    from .projection._private import DPPCA
    from .projection._random import RandomProjector
    from .projection._synthetic import SyntheticPCA
    from .robustness._compare import compare_robustness
    from .robustness._comparison_result import ComparisonResult
    from .robustness._curve import robustness_curve
    from .robustness._export import to_torch
    from .robustness._guard import GuardedClassifier
    from .robustness._guard_result import GuardResult
    from .robustness._radius import RadiusResult, robust_radius
    from .robustness._result import RobustnessResult
    from .robustness._scorer import RobustnessScorer
    from .search._grid import DPGridSearch

__version__ = "0.2.0"

# Each name is loaded on first use, so that DPPCA does not wait for torch.
_MODULES = {
    "CTGANSynthesizer": "_synthesis._ctgan",
    "ChangedColumnsDisplay": "plot._changed_columns",
    "ComparisonDisplay": "plot._comparison",
    "ComparisonResult": "robustness._comparison_result",
    "DPGridSearch": "search._grid",
    "DPMLPClassifier": "network._private",
    "DPPCA": "projection._private",
    "GuardResult": "robustness._guard_result",
    "GuardedClassifier": "robustness._guard",
    "InformedReconstructionAttack": "privacy._informed",
    "MarginAttack": "_evasion._margin",
    "MembershipInferenceAttack": "privacy._membership",
    "MembershipResult": "privacy._membership_result",
    "PCAProjector": "projection._pca",
    "Pipeline": "network._pipeline",
    "PrivacyReport": "privacy._report",
    "RadiusResult": "robustness._radius",
    "RandomProjector": "projection._random",
    "ReconstructionAttack": "privacy._reconstruction",
    "ReconstructionResult": "privacy._reconstruction_result",
    "RobustMLPClassifier": "network._classifier",
    "RobustnessCurveDisplay": "plot._robustness_curve",
    "RobustnessResult": "robustness._result",
    "RobustnessScorer": "robustness._scorer",
    "SchemaEncoder": "privacy._schema",
    "SearchCurveDisplay": "plot._search_curve",
    "SyntheticPCA": "projection._synthetic",
    "Threat": "_threat._threat",
    "compare_robustness": "robustness._compare",
    "make_pipeline": "network._pipeline",
    "privacy_report": "privacy._report",
    "robust_radius": "robustness._radius",
    "robustness_curve": "robustness._curve",
    "set_privacy_budget": "privacy._budget",
    "to_onnx": "_onnx._export",
    "to_torch": "robustness._export",
}
__all__ = list(_MODULES)

register_old_modules()


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module(".datasets", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(
        import_module(f".{_MODULES[name]}", __name__), name
    )
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__", "datasets"]
