"""The ways of joining branches in which no row has a say in another's output."""

from collections.abc import Iterator, Sequence

from sklearn.compose import ColumnTransformer

from ._parse import Step, count_changes
from ._safe_state import ROWS_DECIDE_SPARSITY
from ._safe_steps import listed


def parts_of(step: Step) -> Sequence[Step]:
    """Return its parts, unless it is listed as one step."""
    safe = listed(step.estimator)
    return () if safe and safe.kind == "row-wise" else step.parts


def is_join(step: Step) -> bool:
    """Whether it sets the outputs of other steps side by side."""
    safe = listed(step.estimator)
    return step.role == "branches" and not (safe and safe.kind == "row-wise")


def joining_fault(step: Step, is_sparse: bool) -> str | None:
    """Say how a row may reach a join's state, or another row's output."""
    if loses_index(step) and any(map(_sets_output, step.walk())):
        return (
            "it may join on pandas' index, which a branch loses: give all its steps the "
            "same set_output, and each FunctionTransformer its feature_names_out"
        )
    if counts_zeros(step) and gives_sparse(step, is_sparse):
        return ROWS_DECIDE_SPARSITY
    return None


def counts_zeros(step: Step) -> bool:
    """Whether it would join sparse branches by how many values they store."""
    model = step.estimator
    return isinstance(model, ColumnTransformer) and model.sparse_threshold != 0


def gives_sparse(step: Step, given: bool) -> bool:
    """Whether its output may be sparse. An unlisted step is taken to follow its input."""
    if isinstance(step.estimator, ColumnTransformer) and not counts_zeros(step):
        return False
    if is_join(step):
        return any(gives_sparse(branch, given) for branch in _branches(step))
    for part in parts_of(step):
        given = gives_sparse(part, given)
    safe = listed(step.estimator)
    return safe.gives_sparse(step.estimator, given) if safe else given


def loses_index(step: Step) -> bool:
    """Whether it may join pandas frames, while some step in it gives no such frame.

    No fit records the global ``transform_output``, so each value of that is tried.
    """
    branches = _branches(step) if is_join(step) else []
    return len(branches) > 1 and any(
        _output(step, ambient) == "pandas" and not _keeps_index(inner, ambient)
        for ambient in ("default", "pandas", "polars")
        for inner in _transformers(branches)
    )


def _branches(join: Step) -> list[Step]:
    """Include one that gives no column: it still has a say in the rows' order."""
    parts = [*join.parts, *(part for part, is_learned in join.held if is_learned)]
    return [
        p for p in parts if not isinstance(p.estimator, str) or p.estimator != "drop"
    ]


def _transformers(branches: list[Step]) -> Iterator[Step]:
    for step in (step for branch in branches for step in branch.sequence()):
        yield step
        yield from _transformers(_branches(step) if is_join(step) else [])


def _keeps_index(step: Step, ambient: str) -> bool:
    model = step.estimator
    obeys = hasattr(model, "set_output") and hasattr(model, "get_feature_names_out")
    output = _output(step, ambient) if obeys else "default"
    if output == "default" and (safe := listed(model)):
        return safe.keeps_index(model)
    return output == "pandas"


def _sets_output(step: Step) -> bool:
    output = _output(step, None)
    # A fit writes the global setting into each "passthrough".
    return count_changes([step]) > 0 if output == "default" else output is not None


def _output(step: Step, ambient: str | None) -> str | None:
    config = getattr(step.estimator, "_sklearn_output_config", {})
    return config.get("transform", ambient)
