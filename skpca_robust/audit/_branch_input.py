"""The choice of columns that a ColumnTransformer makes for a branch, as a step."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from ..convert._parse import Step
from ..data._rows import Rows


class BranchInput(BaseEstimator):
    """Gives the columns that one branch reads, whose positions in fit were `fitted`.

    It keeps no other branch, whose steps would be taken for ones before the PCA.
    """

    n_features_in_: int
    feature_names_in_: np.ndarray
    fitted: np.ndarray
    is_flat: bool

    @classmethod
    def of(cls, joint: Step, part: Step) -> Step:
        """Return the step that goes before `part`, a branch of `joint`."""
        chosen, model = cls(), joint.estimator
        chosen.n_features_in_ = model.n_features_in_
        if hasattr(model, "feature_names_in_"):
            chosen.feature_names_in_ = model.feature_names_in_
        route = joint.routes[joint.parts.index(part)]
        chosen.fitted = joint.take(route).origins(model.n_features_in_)
        chosen.is_flat = np.isscalar(route.keys)
        return Step(joint.name, chosen)

    def fit(self, X: Any, y: Any = None) -> "BranchInput":
        """Learn nothing."""
        return self

    def positions(self, table: Rows) -> np.ndarray:
        """Find the columns in `table`: by name, if both it and the fit had names."""
        if table.is_frame and hasattr(self, "feature_names_in_"):
            names = self.feature_names_in_[self.fitted]
            return np.array([table.columns.position(n, "The pipeline") for n in names])
        if table.width != self.n_features_in_:
            raise ValueError(
                f"X has {table.width} columns, but the ColumnTransformer was fitted on "
                f"{self.n_features_in_}. Give the rows as the pipeline takes them."
            )
        return self.fitted

    def transform(self, X: Any) -> Any:
        """Return the branch's columns; a vectorizer gets its one as a flat array."""
        table = Rows(X)
        chosen = table.select(self.positions(table))
        return chosen.column(0) if self.is_flat else chosen.data

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
