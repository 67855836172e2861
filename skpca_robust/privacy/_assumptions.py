"""What a private verdict takes for granted of the table, since no fit records it."""

from collections.abc import Collection

from ..convert._parse import Step
from ..convert._safe_joins import counts_zeros, is_join, loses_index
from ..convert._safe_steps import listed
from ._listing import hold_to_list, kind_of
from ._verdicts import choice_of

_NOT_SPARSE = (
    "X was not sparse, nor any column of it; otherwise refit with sparse_threshold=0"
)
_PUBLIC_IS_DENSE = (
    "no step in public gives sparse output; otherwise refit with sparse_threshold=0"
)
_NOT_GLOBAL = (
    "transform_output was not set to pandas, under which a branch loses the index; "
    "otherwise give each FunctionTransformer its feature_names_out"
)
# One null or one clipped row can decide the dtype in which a step computes on all rows.
_PLAIN_COLUMNS = (
    "each column that scikit-learn's steps read was float64 or text, and no pyarrow "
    "dictionary; if not, cast it and refit"
)
_NOT_A_FRAME = (
    "X was no frame or list, as no step saw column names; if it was, name them as text"
)


def assumptions(tree: Step, public: Collection[str]) -> tuple[str, ...]:
    """Return what the user must check of a model in which no step is at fault."""
    everything = list(tree.walk())
    if_sparse = hold_to_list(tree, public, fitted=True, is_sparse=True)
    rulings = [ruling for ruling in if_sparse if not ruling.is_public]
    steps = [ruling.step for ruling in rulings]
    saw_frame = any(hasattr(s.estimator, "feature_names_in_") for s in everything)
    applies = {
        _NOT_SPARSE: any(ruling.fault for ruling in rulings),
        _PUBLIC_IS_DENSE: bool(public) and any(map(counts_zeros, everything)),
        _NOT_GLOBAL: any(map(loses_index, everything)),
        _PLAIN_COLUMNS: saw_frame
        and (any(map(_converts_columns, steps)) or any(map(_hands_on, everything))),
        _NOT_A_FRAME: not saw_frame and any(map(_follows_dtype, steps)),
    }
    found = [text for text, is_assumed in applies.items() if is_assumed]
    found += [text for c in map(choice_of, everything) if c for text in c.assumes]
    return tuple(dict.fromkeys(found))


def _converts_columns(step: Step) -> bool:
    """Our own steps read a frame cell by cell, and so need no such care."""
    is_ours = type(step.estimator).__module__ == "skpca_robust"
    return kind_of(step) in ("row-wise", "wrapper") and not is_ours


def _hands_on(step: Step) -> bool:
    """Whether a branch has no steps, so that the join itself converts its columns."""
    return is_join(step) and any(not branch.sequence() for branch in step.parts)


def _follows_dtype(step: Step) -> bool:
    safe = listed(step.estimator)
    return bool(safe and safe.follows_dtype(step.estimator))
