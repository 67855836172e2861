"""Hand `groups` to every private step that one fit of a model fits."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from joblib import parallel_config
from sklearn import config_context, get_config

from ..convert._parse import Step, joined, parse
from ..mechanisms._step import PrivateSearch, PrivateStep


@contextmanager
def handing_on(groups: Any, model: Any) -> Iterator[dict[str, Any]]:
    """Yield the parameters for the model's `fit`, which must be called inside."""
    if groups is None:
        yield {}
        return
    tree, is_routing = (
        parse(model, fitted=False),
        get_config()["enable_metadata_routing"],
    )
    steps = [*filter(_is_private, tree.walk(unfitted=True))]
    if not (steps or is_routing):
        raise ValueError(
            "groups make a person the unit of privacy, but this pipeline fits no private "
            "step. Use DPPCA or DPMLPClassifier, or leave groups out."
        )
    chained = [*_chained(tree)]
    is_chain = all(
        _is_private(s) for s in chained if any(map(_is_private, s.walk(True)))
    )
    if is_chain and not is_routing:
        yield {joined(s.name, "groups"): groups for s in chained if _is_private(s)}
        return
    for step in steps:
        if not step.estimator.get_metadata_routing().consumes("fit", ["groups"]):
            raise ValueError(
                f"{step} is set not to take groups, so it would protect single rows only. "
                "Call its set_fit_request(groups=True)."
            )
    # A join takes parameters by routing alone, and steps in its workers could not tell
    # that they have the same groups.
    in_turn = nullcontext() if is_chain else parallel_config(backend="sequential")
    with config_context(enable_metadata_routing=True), in_turn:
        yield {"groups": groups}


def _is_private(step: Step) -> bool:
    return isinstance(step.estimator, PrivateStep | PrivateSearch)


def _chained(step: Step) -> Iterator[Step]:
    """Yield the steps that a parameter reaches by name, through pipelines alone."""
    if step.role != "chain":
        yield step
        return
    for part in step.parts:
        yield from _chained(part)
