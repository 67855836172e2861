"""How one row can decide the way in which a container joins its branches."""

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.utils.validation import check_is_fitted

from ..convert._parse import Step
from ._indexes import misaligns

# The least and the greatest share of a matrix that is stored, whatever the rows.
Density = tuple[float, float]
DENSE, ANY_DENSITY = (1, 1), (0, 1)


def joining_fault(step: Step, given: Density) -> str | None:
    """Say how a row may reach the container's state, or another row's output."""
    if misaligns(step):
        return (
            "it may join on pandas' index, which a branch loses: give all its steps the "
            "same set_output, and each FunctionTransformer its feature_names_out"
        )
    if not isinstance(model := step.estimator, ColumnTransformer):
        return None
    check_is_fitted(model)
    for *_, columns in model.transformers:
        if callable(columns) and type(columns) is not make_column_selector:
            return "a function chose its columns, and may have read the rows"
    # The output must be as any rows would make it, or the input itself was sparse.
    is_sparse = {
        share < min(model.sparse_threshold, 1) for share in _joint_density(step, given)
    }
    if is_sparse != {model.sparse_output_}:
        return "the rows decided if its output is sparse: refit with sparse_threshold=0"
    return None


def density(step: Step, given: Density) -> Density:
    """Return that of a step's output."""
    if step.role == "branches":
        joint = _joint_density(step, given)
        is_sparse = getattr(step.estimator, "sparse_output_", joint != DENSE)
        # Joining them into a sparse matrix drops the zeros of the dense branches.
        return (0, joint[1]) if is_sparse else DENSE
    if own := step.entry.density(step.estimator):
        return own
    for part in step.parts:
        given = density(part, given)
    return given if step.role != "leaf" or given == DENSE else ANY_DENSITY


def _joint_density(step: Step, given: Density) -> Density:
    given = given if given == DENSE else ANY_DENSITY
    parts = np.array([density(part, given) for part in step.parts] or [DENSE])
    if not all(widths := [route.width for route in step.routes] or [1]):
        return parts.min(), parts.max()
    return tuple(np.average(parts, axis=0, weights=np.array(widths)))
