"""Add what a fit records to the list's rulings: its spend, its seeds and its state."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from inspect import signature
from typing import NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..convert._parse import Step, joined
from ..convert._safe_joins import parts_of
from ..convert._safe_steps import listed, settings_fault
from ..data._saving import saved_by_name
from ..mechanisms._events import Event, is_all_training, restored
from ..mechanisms._step import Choice, PrivateStep, Spend
from ._listing import Ruling, hold_to_list, kind_of

PRIVATE, INDEPENDENT, NOT_PRIVATE = "private", "independent", "not private"
IN_A_TRIAL = "in a trial of the search: "
SEEDED = "its seed gives the noise away: fit with random_state=None"
_NO_GROUPS = "was fitted without the groups that another step got: give them to all"
_OTHER_GROUPS = (
    "its groups differ from an earlier step's, or came in another fit, worker or cache: "
    "give all steps the same groups in one fit"
)
_DECLARED = "declared public by the caller; not checked"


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
    """What a line adds to the total. The fields are as in `Spend`."""

    events: tuple[Event, ...]
    zeroed_events: tuple[Event, ...] | None
    n_samples: int
    grouping: int | None

    @classmethod
    def of(cls, record: Spend | Choice) -> "Cost":
        """Read a record, which an earlier release saved without `zeroed_events`."""
        events = restored(record.events)
        zeroed = restored(record.zeroed_events) if record.zeroed_events else None
        if not zeroed and is_all_training(events):
            zeroed = events
        return cls(events, zeroed, record.n_samples, record.grouping)


class Finding(NamedTuple):
    """A line and its cost. `source` tells one step, met twice, from two that look alike."""

    line: StepVerdict
    cost: Cost | None
    source: int


def rounded_up(cost: float) -> str:
    """Write three digits that do not understate, but for a float's last bits."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(f'{cost:.12g}')):g}"


def judge(tree: Step, public: Collection[str]) -> list[Finding]:
    """Return the lines of a fitted model's report."""
    rulings = list(hold_to_list(tree, public, fitted=True))
    findings = [found for ruling in rulings for found in _judge_fit(ruling, public)]
    for ruling in rulings:
        for setting in [] if ruling.ends_here else _settings(ruling.step):
            findings += _judge_kept(setting, public)
    if not has_groups(findings):
        return findings
    counting = {id(r.step.estimator) for r in rulings if _counts_rows(r)}
    tokens = (f.cost.grouping for f in findings if f.cost and f.cost.grouping)
    token = next(tokens, 0)
    return [_judge_groups(found, token, found.source in counting) for found in findings]


def has_groups(findings: Iterable[Finding]) -> bool:
    """Whether any private step was fitted with groups."""
    return any(f.cost and f.cost.grouping is not None for f in findings)


def faults(tree: Step, public: Collection[str] = ()) -> list[StepVerdict]:
    """Return the lines of a fitted model's report that say "not private"."""
    return [line for line, *_ in judge(tree, public) if line.verdict == NOT_PRIVATE]


def kept_faults(search: Step) -> list[StepVerdict]:
    """Return what is not private among a search's settings, but for frozen steps."""
    settings = _settings(search)
    frozen = {s.name for part in settings for s in part.walk() if s.role == "frozen"}
    lines = (line for part in settings for line, *_ in _judge_kept(part, frozen))
    return [line for line in lines if line.verdict == NOT_PRIVATE]


def choice_of(step: Step) -> Choice | None:
    """Return the search that this private step's last fit was the outcome of."""
    is_private = isinstance(step.estimator, PrivateStep)
    spent = vars(step.estimator).get("_spent") if is_private else None
    return Choice(**spent["choice"]) if spent and spent["choice"] else None


def vouched_for(tree: Step) -> set[str]:
    """Return the steps that a search was told are public, under their names here."""
    names: set[str] = set()
    for step in tree.walk():
        if choice := choice_of(step):
            search = _search_of(step)
            names.update(joined(search, name) for name in choice.public)
            # The search keeps them among its settings too.
            names.update(joined(search, "estimator", name) for name in choice.public)
            names.update([joined(search, "param_grid")] * bool(choice.public))
    return names


def _judge_fit(ruling: Ruling, public: Collection[str]) -> Iterator[Finding]:
    step, model, kind = ruling.step, ruling.step.estimator, kind_of(ruling.step)
    if ruling.is_public:
        yield _finding(step, INDEPENDENT, _DECLARED)
    elif fault := ruling.fault or _state_fault(step):
        yield _finding(step, NOT_PRIVATE, fault)
    elif kind == "search":
        yield from _judge_choice(Choice(**model._choice), step.name, public)
    elif kind == "private":
        yield _judge_spend(step, Spend(**model._spent))
        if choice := choice_of(step):
            yield from _judge_choice(choice, _search_of(step), public)
    elif kind != "container":
        yield _finding(step, INDEPENDENT, "learns nothing from the rows")
    elif step.role == "chain" and model.memory is not None:
        yield _finding(step, INDEPENDENT, "memory= wrote raw rows to disk: delete them")


def _judge_groups(finding: Finding, token: int, counts_rows: bool) -> Finding:
    """Withdraw a verdict that does not hold for the people with this `token`."""
    line, cost, _ = finding
    if line.verdict == INDEPENDENT and counts_rows:
        reason = "its n_components follows from the number of rows: give a count"
    elif line.verdict == PRIVATE and cost and cost.grouping != token:
        reason = _NO_GROUPS if cost.grouping is None else _OTHER_GROUPS
    else:
        return finding
    return finding._replace(line=_line(line.name, line.kind, NOT_PRIVATE, reason))


def _counts_rows(ruling: Ruling) -> bool:
    """Whether a random projection chose its own size, which it does by the rows' number."""
    model = ruling.step.estimator
    if ruling.is_public or not hasattr(model, "n_components_"):
        return False
    return getattr(model, "n_components", None) not in (None, model.n_components_)


def _state_fault(step: Step) -> str | None:
    safe = listed(step.estimator)
    assert safe
    if safe.kind != "container":
        check_is_fitted(step.estimator)
    return safe.state_fault(step.estimator)


def _judge_spend(step: Step, spend: Spend) -> Finding:
    found = []
    if spend.is_seeded:
        found.append(SEEDED)
    if spend.has_read_classes:
        found.append("its classes were read from y: give classes")
    if spend.was_tuned:
        found.append("a search chose its settings on the rows: use DPGridSearch")
    cost = Cost.of(spend)
    if found:
        return _finding(step, NOT_PRIVATE, "; ".join(found))._replace(cost=cost)
    reason = f"{_budget(spend)}, by {' and '.join(map(str, cost.events))}"
    kind = type(step.estimator).__name__
    line = StepVerdict(step.name, kind, PRIVATE, reason, spend.epsilon, spend.delta)
    if spend.choice:
        # A search's own events include those of its final fit.
        cost = cost._replace(events=(), zeroed_events=())
    return Finding(line, cost, id(step.estimator))


def _judge_choice(
    choice: Choice, search: str, public: Collection[str]
) -> Iterator[Finding]:
    """Yield the same lines wherever this search is met, so that it counts once."""
    name, token = "DPGridSearch", choice.token
    if choice.is_seeded:
        yield Finding(_line(name, name, NOT_PRIVATE, SEEDED), Cost.of(choice), token)
    else:
        reason = (
            f"{_budget(choice)}, in all, for {choice.n_candidates} trials and this fit"
        )
        line = StepVerdict(name, name, PRIVATE, reason, choice.epsilon, choice.delta)
        yield Finding(line, Cost.of(choice), token)
    for inner, kind, reason in choice.faults:
        if (name := joined(search, inner)) in public:
            line = _line(name, kind, INDEPENDENT, _DECLARED)
        else:
            line = _line(name, kind, NOT_PRIVATE, IN_A_TRIAL + reason)
        yield Finding(line, None, token)


def _judge_kept(step: Step, public: Collection[str]) -> Iterator[Finding]:
    """Judge a setting: `fit` takes a clone or leaves it unused, and keeps what it held."""
    if step.role == "frozen":
        yield from judge(step, public)
    elif step.name not in public:
        if _has_state(step) and not _learned_nothing(step):
            reason = "was fitted beforehand, and that fit is kept too: pass a clone"
            yield _finding(step, NOT_PRIVATE, reason)
        for part in (*parts_of(step), *(part for part, _ in step.held)):
            yield from _judge_kept(part, public)


def _settings(step: Step) -> list[Step]:
    return [part for part, is_learned in step.held if not is_learned]


def _has_state(step: Step) -> bool:
    names = set(getattr(step.estimator, "__dict__", ()))
    if hasattr(step.estimator, "fit") and not step.is_stock:
        # A user's estimator may keep its state under any name.
        settings = signature(type(step.estimator)).parameters
        return bool(names - {*settings, "_sklearn_output_config", "_metadata_request"})
    return any(name.endswith("_") for name in names)


def _learned_nothing(step: Step) -> bool:
    return kind_of(step) in ("row-wise", "wrapper") and not (
        settings_fault(step.estimator) or _state_fault(step)
    )


def _search_of(step: Step) -> str:
    """Return the name of the model that a search made, of which this is a step."""
    inner = step.estimator._spent["name_in_search"]
    return step.name.removesuffix(inner).removesuffix("__")


def _finding(step: Step, verdict: str, reason: str) -> Finding:
    line = _line(step.name, type(step.estimator).__name__, verdict, reason)
    return Finding(line, None, id(step.estimator))


def _line(name: str, kind: str, verdict: str, reason: str) -> StepVerdict:
    """Return the line of a step that has no budget: it costs nothing, or everything."""
    epsilon = 0.0 if verdict == INDEPENDENT else np.inf
    return StepVerdict(name, kind, verdict, reason, epsilon, 0.0)


def _budget(spend: Spend | Choice) -> str:
    return f"epsilon {rounded_up(spend.epsilon)}, delta {rounded_up(spend.delta)}"
