"""Whether each fitted step is private, independent of the data, or neither."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from inspect import signature
from typing import NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..convert._parse import Step, joined
from ..data._saving import saved_by_name
from ..graph._entry import PLAIN_COLUMNS, UNKNOWN
from ..mechanisms._events import Event, restored
from ..mechanisms._step import Choice, PrivateSearch, PrivateStep, Spend
from ._indexes import misaligns_under_some_setting
from ._joins import ANY_DENSITY, DENSE, Density, density, joining_fault

PRIVATE, INDEPENDENT, NOT_PRIVATE = "private", "independent", "not private"
_LEARNS_NOTHING = "learns nothing from the rows"
IN_A_TRIAL = "in a trial of the search: "
_DECLARED = "declared public by the caller; not checked"
SEEDED = "its seed gives the noise away: fit with random_state=None"
_NOT_SPARSE = (
    "X was not sparse, nor any column of it; otherwise refit with sparse_threshold=0"
)
_NOT_A_FRAME = (
    "X was no frame or list, as no step saw column names; if it was, name them as text"
)
_NOT_GLOBAL = (
    "transform_output was not set to pandas, under which a branch loses the index; "
    "otherwise give each FunctionTransformer its feature_names_out"
)
_PUBLIC_IS_DENSE = (
    "no step in public gives sparse output; otherwise refit with sparse_threshold=0"
)


@saved_by_name
@dataclass(frozen=True)
class StepVerdict:
    """One step's line in a report. A step that is not private has infinite epsilon."""

    name: str
    kind: str
    verdict: str
    reason: str
    epsilon: float
    delta: float


class Cost(NamedTuple):
    """What a line adds to the total."""

    events: tuple[Event, ...]
    n_samples: int


# With the estimator's id, since a frozen one may be met twice under one name.
Finding = tuple[StepVerdict, Cost | None, int]


def rounded_up(cost: float) -> str:
    """Write three digits that do not understate, but for a float's last bits."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(f'{cost:.12g}')):g}"


def _holds_private(step: Step) -> bool:
    """Whether `fit` would fit a private step inside it."""
    inner = (part for part in step.walk(unfitted=True) if part is not step)
    return any(isinstance(part.estimator, PrivateStep) for part in inner)


def _was_given_frame(tree: Step) -> bool:
    return any(hasattr(step.estimator, "feature_names_in_") for step in tree.walk())


def judge_model(tree: Step, public: Collection[str]) -> Iterator[Finding]:
    """Yield a verdict on each step. A frame matters also to steps that only follow it."""
    steps = {id(step.estimator): step for step in tree.walk()}
    is_frame = _was_given_frame(tree)
    for finding in judge(tree, public):
        verdict, _, key = finding
        step = (
            steps.get(key) if is_frame and verdict.reason == _LEARNS_NOTHING else None
        )
        if step and (fault := step.entry.stores_of_frames(step.estimator)):
            finding = (
                replace(verdict, verdict=NOT_PRIVATE, reason=fault, epsilon=np.inf),
                None,
                key,
            )
        yield finding


def judge(
    step: Step, public: Collection[str], given: Density = DENSE
) -> Iterator[Finding]:
    """Yield a verdict on each step inside `step`, with the spend of private ones."""
    model, is_known = step.estimator, step.is_stock and not step.has_own_code
    is_container = step.role in ("chain", "branches")
    if model is None or isinstance(model, str):
        return
    # The caller's word covers no step that was fitted inside a container, and no cost.
    if step.name in public and (is_container or not _holds_private(step)):
        yield _finding(step, INDEPENDENT, _DECLARED)
        if not is_container:
            return
    elif is_known and isinstance(model, PrivateSearch):
        check_is_fitted(model)
        yield from _judge_choice(Choice(**model._choice), step.name, public)
    elif is_one_step(step):
        yield _finding(step, INDEPENDENT, _LEARNS_NOTHING)
        return
    elif step.role != "frozen" and hasattr(model, "cv_results_"):
        reason = "its choice and scores come from the rows, and each fit spent again"
        reason += ": use DPGridSearch"
        yield _finding(step, NOT_PRIVATE, reason)
    elif step.role in ("chain", "branches", "frozen"):
        if fault := joining_fault(step, given) if is_known else UNKNOWN:
            yield _finding(step, NOT_PRIVATE, fault)
        elif step.role == "chain" and model.memory is not None:
            yield _finding(
                step, INDEPENDENT, "memory= wrote raw rows to disk: delete them"
            )
    else:
        yield (finding := _judge_leaf(step, is_known, given))
        if choice := _choice_of(step):
            yield from _judge_choice(choice, _search_of(step), public)
        if finding[0].verdict != INDEPENDENT:
            return
    inputs = given if given == DENSE or step.role != "branches" else ANY_DENSITY
    for part in step.parts:
        yield from judge(part, public, inputs)
        inputs = density(part, inputs) if step.role == "chain" else inputs
    for part, is_learned in step.held:
        # A user's estimator may keep its state under any name, a setting's included.
        is_fitted = is_learned and any(
            _has_state(inner) or _is_users(inner) for inner in part.walk(unfitted=True)
        )
        yield from (
            judge(part, public, inputs) if is_fitted else _judge_kept(part, public)
        )


def assumptions(tree: Step, public: Collection[str]) -> tuple[str, ...]:
    """Return what a private verdict takes for granted, since no fitted step records it."""
    if_sparse = (verdict for verdict, *_ in judge(tree, public, ANY_DENSITY))
    needs_dense = any(step.verdict == NOT_PRIVATE for step in if_sparse)
    found: list[str | None] = [_NOT_SPARSE] if needs_dense else []
    if public and any(getattr(s.estimator, "sparse_threshold", 0) for s in tree.walk()):
        found.append(_PUBLIC_IS_DENSE)
    if any(map(misaligns_under_some_setting, tree.walk())):
        found.append(_NOT_GLOBAL)
    judged = judge(tree, public)
    free = {key for verdict, _, key in judged if verdict.reason == _LEARNS_NOTHING}
    steps = [step for step in tree.walk() if id(step.estimator) in free]
    of_frames = [step.entry.assumes_of_frames(step.estimator) for step in steps]
    if _was_given_frame(tree):
        found += of_frames
        # A container converts the columns that a branch of no steps hands on.
        branches = (p for s in tree.walk() if s.role == "branches" for p in s.parts)
        if any(not branch.sequence() for branch in branches) or any(
            type(step.estimator).__module__.startswith("sklearn") for step in steps
        ):
            found.append(PLAIN_COLUMNS)
    elif any(of_frames) or any(step.entry.keeps_dtype for step in steps):
        # No step records that it was given such a frame.
        found.append(_NOT_A_FRAME)
    found += [text for c in map(_choice_of, tree.walk()) if c for text in c.assumes]
    return tuple(dict.fromkeys(filter(None, found)))


def _judge_leaf(step: Step, is_known: bool, given: Density) -> Finding:
    if is_known:
        check_is_fitted(step.estimator)
    if is_known and isinstance(step.estimator, PrivateStep):
        return _judge_private(step, Spend(**step.estimator._spent))
    fault = step.entry.stores(step.estimator)
    if not fault and given != DENSE:
        fault = step.entry.stores_of_sparse(step.estimator)
    if fault:
        return _finding(step, NOT_PRIVATE, fault)
    return _finding(step, INDEPENDENT, _LEARNS_NOTHING)


def _judge_kept(step: Step, public: Collection[str]) -> Iterator[Finding]:
    """Judge a setting: `fit` takes a clone or leaves it unused, and keeps what it held."""
    if step.role == "frozen":
        yield from judge(step, public)
    elif step.name not in public and not is_one_step(step):
        if _has_state(step) and step.entry.stores(step.estimator):
            reason = "was fitted beforehand, and that fit is kept too: pass a clone"
            yield _finding(step, NOT_PRIVATE, reason)
        for part in (*step.parts, *(part for part, _ in step.held)):
            yield from _judge_kept(part, public)


def kept_faults(search: Step) -> list[StepVerdict]:
    """Return what is not private among a search's settings, but for frozen steps."""
    settings = [part for part, is_learned in search.held if not is_learned]
    frozen = {s.name for part in settings for s in part.walk() if s.role == "frozen"}
    verdicts = (v for part in settings for v, *_ in _judge_kept(part, frozen))
    return [verdict for verdict in verdicts if verdict.verdict == NOT_PRIVATE]


def vouched_for(tree: Step) -> set[str]:
    """Return the steps that a search was told are public, under their names here."""
    names: set[str] = set()
    for step in tree.walk():
        if choice := _choice_of(step):
            search = _search_of(step)
            names.update(joined(search, name) for name in choice.public)
            # The search keeps them among its settings too.
            names.update(joined(search, "estimator", name) for name in choice.public)
            names.update([joined(search, "param_grid")] * bool(choice.public))
    return names


def _search_of(step: Step) -> str:
    """Return the name of the model that a search made, of which this is a step."""
    inner = step.estimator._spent["name_in_search"]
    return step.name.removesuffix(inner).removesuffix("__")


def is_one_step(step: Step) -> bool:
    """Whether its branches are only how it is read, and it learns nothing."""
    return step.role == "branches" and not step.entry.stores(step.estimator)


def _is_users(step: Step) -> bool:
    return hasattr(step.estimator, "fit") and not step.is_stock


def _has_state(step: Step) -> bool:
    names = set(getattr(step.estimator, "__dict__", ()))
    if _is_users(step):
        settings = signature(type(step.estimator)).parameters
        return bool(names - {*settings, "_sklearn_output_config", "_metadata_request"})
    return any(name.endswith("_") for name in names)


def _finding(
    step: Step, verdict: str, reason: str, spend: Spend | None = None
) -> Finding:
    budget = spend[:2] if spend else (0.0 if verdict == INDEPENDENT else np.inf, 0.0)
    # A search's own events include those of its final fit.
    cost = (
        Cost(restored(spend.events), spend.n_samples)
        if spend and not spend.choice
        else None
    )
    kind = type(step.estimator).__name__
    return (
        StepVerdict(step.name, kind, verdict, reason, *budget),
        cost,
        id(step.estimator),
    )


def _judge_private(step: Step, spend: Spend) -> Finding:
    faults = []
    if spend.is_seeded:
        faults.append(SEEDED)
    if spend.has_read_classes:
        faults.append("its classes were read from y: give classes")
    if spend.was_tuned:
        faults.append("a search chose its settings on the rows: use DPGridSearch")
    if faults:
        return _finding(step, NOT_PRIVATE, "; ".join(faults))
    noise = " and ".join(map(str, restored(spend.events)))
    return _finding(step, PRIVATE, f"{_budget(spend)}, by {noise}", spend)


def _budget(spend: Spend | Choice) -> str:
    return f"epsilon {rounded_up(spend.epsilon)}, delta {rounded_up(spend.delta)}"


def _choice_of(step: Step) -> Choice | None:
    """Return the search that this private step's last fit was the outcome of."""
    spent = (
        vars(step.estimator).get("_spent")
        if isinstance(step.estimator, PrivateStep)
        else None
    )
    return Choice(**spent["choice"]) if spent and spent["choice"] else None


def _judge_choice(
    choice: Choice, search: str, public: Collection[str]
) -> Iterator[Finding]:
    """Yield the same lines wherever this search is met, so that it counts once."""
    name, token = "DPGridSearch", choice.token
    if choice.is_seeded:
        yield StepVerdict(name, name, NOT_PRIVATE, SEEDED, np.inf, 0.0), None, token
    else:
        reason = (
            f"{_budget(choice)}, in all, for {choice.n_candidates} trials and this fit"
        )
        verdict = StepVerdict(name, name, PRIVATE, reason, choice.epsilon, choice.delta)
        yield verdict, Cost(restored(choice.events), choice.n_samples), token
    for inner, kind, reason in choice.faults:
        name = joined(search, inner)
        line = NOT_PRIVATE, IN_A_TRIAL + reason, np.inf
        if name in public:
            line = INDEPENDENT, _DECLARED, 0.0
        yield StepVerdict(name, kind, *line, 0.0), None, token
