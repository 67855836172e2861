"""PCA for adversarial robustness, and audits of what a PCA gives away."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._moved import register_old_modules

if TYPE_CHECKING:
    from . import datasets
    from .attacks._margin import MarginAttack
    from .audit._informed import InformedReconstructionAttack
    from .audit._membership import MembershipInferenceAttack
    from .audit._membership_result import MembershipResult
    from .audit._reconstruction import ReconstructionAttack
    from .audit._reconstruction_result import ReconstructionResult
    from .evaluation._compare import compare_robustness
    from .evaluation._comparison_result import ComparisonResult
    from .evaluation._curve import robustness_curve
    from .evaluation._guard import GuardedClassifier
    from .evaluation._guard_result import GuardResult
    from .evaluation._radius import RadiusResult, robust_radius
    from .evaluation._range_result import RangeResult
    from .evaluation._ranges import score_range
    from .evaluation._result import RobustnessResult
    from .evaluation._scorer import RobustnessScorer
    from .export._onnx._export import to_onnx
    from .export._torch import to_torch
    from .graph._claim import UnsupportedModelError
    from .plot._changed_columns import ChangedColumnsDisplay
    from .plot._comparison import ComparisonDisplay
    from .plot._robustness_curve import RobustnessCurveDisplay
    from .plot._search_curve import SearchCurveDisplay
    from .privacy._budget import set_privacy_budget
    from .privacy._report import PrivacyReport, privacy_report
    from .report._write import write_report
    from .search._grid import DPGridSearch
    from .threat._threat import Threat
    from .training._boosting import RobustBoostingClassifier
    from .training._classifier import RobustMLPClassifier
    from .training._pipeline import Pipeline, make_pipeline
    from .training._private import DPMLPClassifier
    from .transformers._ctgan import CTGANSynthesizer
    from .transformers._derived import DerivedColumns
    from .transformers._dppca import DPPCA
    from .transformers._pca import PCAProjector
    from .transformers._random import RandomProjector
    from .transformers._schema import SchemaEncoder
    from .transformers._synthetic import SyntheticPCA

__version__ = "0.2.0"

# Each name is loaded on first use, so that DPPCA does not wait for torch.
_MODULES = {
    "CTGANSynthesizer": "transformers._ctgan",
    "ChangedColumnsDisplay": "plot._changed_columns",
    "ComparisonDisplay": "plot._comparison",
    "ComparisonResult": "evaluation._comparison_result",
    "DPGridSearch": "search._grid",
    "DPMLPClassifier": "training._private",
    "DPPCA": "transformers._dppca",
    "DerivedColumns": "transformers._derived",
    "GuardResult": "evaluation._guard_result",
    "GuardedClassifier": "evaluation._guard",
    "InformedReconstructionAttack": "audit._informed",
    "MarginAttack": "attacks._margin",
    "MembershipInferenceAttack": "audit._membership",
    "MembershipResult": "audit._membership_result",
    "PCAProjector": "transformers._pca",
    "Pipeline": "training._pipeline",
    "PrivacyReport": "privacy._report",
    "RadiusResult": "evaluation._radius",
    "RandomProjector": "transformers._random",
    "RangeResult": "evaluation._range_result",
    "ReconstructionAttack": "audit._reconstruction",
    "ReconstructionResult": "audit._reconstruction_result",
    "RobustBoostingClassifier": "training._boosting",
    "RobustMLPClassifier": "training._classifier",
    "RobustnessCurveDisplay": "plot._robustness_curve",
    "RobustnessResult": "evaluation._result",
    "RobustnessScorer": "evaluation._scorer",
    "SchemaEncoder": "transformers._schema",
    "SearchCurveDisplay": "plot._search_curve",
    "SyntheticPCA": "transformers._synthetic",
    "Threat": "threat._threat",
    "UnsupportedModelError": "graph._claim",
    "compare_robustness": "evaluation._compare",
    "make_pipeline": "training._pipeline",
    "privacy_report": "privacy._report",
    "robust_radius": "evaluation._radius",
    "robustness_curve": "evaluation._curve",
    "score_range": "evaluation._ranges",
    "set_privacy_budget": "privacy._budget",
    "to_onnx": "export._onnx._export",
    "to_torch": "export._torch",
    "write_report": "report._write",
}
__all__ = list(_MODULES)
# Saved objects name these too.
_MODULES |= {
    "BoosterClassifier": "convert._native",
    "BoosterRegressor": "convert._native",
    "LabelledValues": "data._columns",
    "StepVerdict": "privacy._verdicts",
}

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
