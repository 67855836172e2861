"""Whether a join on pandas' index may pair halves of different rows."""

from enum import Enum, auto

from ..convert._parse import Step, count_changes


class Index(Enum):
    """What a table's rows are labelled by: the user's index, 0 to n, or nothing."""

    OWN = auto()
    FRESH = auto()
    NONE = auto()


def misaligns(step: Step) -> bool:
    """Whether its steps are set so that a branch may number its rows afresh."""
    return misaligns_under_some_setting(step) and any(map(_sets_output, step.walk()))


def misaligns_under_some_setting(step: Step) -> bool:
    """Allow for any global ``transform_output``, since no fit records it."""
    branches = _joined(step)
    return len(branches) > 1 and any(
        Index.FRESH in _indexes(branch, {Index.OWN}, ambient)
        for ambient in ("default", "pandas", "polars")
        for branch in branches
        if _setting(step, ambient) == "pandas"
    )


def _sets_output(step: Step) -> bool:
    output = _setting(step, None)
    if output == "default":
        # A fit writes the global setting into each "passthrough".
        return count_changes([step]) > 0
    return output is not None


def _joined(step: Step) -> list[Step]:
    """Return its branches. One that gives no column still has a say in the rows' order."""
    if step.role != "branches":
        return []
    return [*step.parts, *(part for part, is_learned in step.held if is_learned)]


def _indexes(step: Step, given: set[Index], ambient: str) -> set[Index]:
    """Return all that the step's output may be labelled by."""
    if step.role not in ("leaf", "branches"):
        for part in step.parts:
            given = _indexes(part, given, ambient)
        return given
    model = step.estimator
    inner = {
        index for part in _joined(step) for index in _indexes(part, given, ambient)
    }
    is_wrapped = hasattr(model, "set_output") and hasattr(
        model, "get_feature_names_out"
    )
    output = _setting(step, ambient) if is_wrapped else "default"
    if output == "pandas":
        # A frame keeps its index, and an array takes that of the step's input.
        taken = {Index.FRESH if index is Index.NONE else index for index in given}
        return taken | (inner - {Index.NONE})
    is_kept = output == "default" and step.entry.keeps_index(model)
    return given if is_kept else given | {Index.NONE}


def _setting(step: Step, ambient: str | None) -> str | None:
    config = getattr(step.estimator, "_sklearn_output_config", {})
    return config.get("transform", ambient)
