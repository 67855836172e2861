"""Divide one budget among a search's trials, their scores and the final fit."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from sklearn.base import clone

from ..mechanisms._composition import calibrate, composed_epsilon, gaussian_epsilon
from ..mechanisms._events import Event, OneOf, Training
from ..mechanisms._noise import analytic_sigma
from ..mechanisms._step import LEAST_EPSILON
from ..privacy._budget import planned_events, planned_zeroed_events, share_budget

# Shares of the Gaussian cost, (sensitivity / noise)², which adds up over queries.
TRIALS_SHARE, SCORES_SHARE = 0.3, 0.05


class Plan(NamedTuple):
    """Unfitted models with their budgets set, and what the whole search will cost."""

    trials: list[Any]
    scoring: Training | None
    finals: list[Any]
    events: tuple[Event, ...]

    def zeroed_events(self, n_units: int) -> tuple[Event, ...]:
        """Return what it will cost for neighbours in which one unit's terms are zeroed."""
        planned = partial(planned_zeroed_events, n_units=n_units)
        trials = (event for model in self.trials for event in planned(model))
        scores = [self.scoring] if self.scoring else []
        return (*trials, *scores, *_one_of(map(planned, self.finals)))


def plan_search(
    candidates: list[Any], epsilon: float, delta: float, scored_share: float
) -> Plan:
    """Return a plan that stays in the budget whichever candidate wins. No row is read."""
    sigma = analytic_sigma(epsilon, delta)

    def part(share: float) -> float:
        if (own := gaussian_epsilon(sigma / share**0.5, delta)) < 100 * LEAST_EPSILON:
            raise ValueError(
                f"epsilon={epsilon:g} is too small to share among {len(candidates)} "
                "candidates. Raise it, or search a smaller grid."
            )
        return own

    def with_budget(own: float) -> list[Any]:
        return [share_budget(clone(model), own, delta) for model in candidates]

    trials, scoring, aim = [], None, epsilon
    choice: tuple[Event, ...] = ()
    if len(candidates) > 1:
        trials = with_budget(part(TRIALS_SHARE / len(candidates)))
        scoring = calibrate(part(SCORES_SHARE), delta, scored_share, 1)
        choice = (*(e for model in trials for e in planned_events(model)), scoring)
        aim = part(1 - TRIALS_SHARE - SCORES_SHARE)
    # The steps are only nearly Gaussian. So correct the aim once, and then lower it until
    # the total is seen to fit.
    is_first = True
    while aim > epsilon / 20:
        finals = with_budget(aim)
        events = choice + _one_of(map(planned_events, finals))
        if (excess := composed_epsilon(events, delta) - epsilon) > 0:
            aim -= min(1.5 * excess + 1e-3 * aim, 0.2 * aim)
        elif is_first and excess < -0.005 * epsilon:
            aim -= excess
        else:
            return Plan(trials, scoring, finals, events)
        is_first = False
    raise ValueError(
        "The trials leave no budget for the final fit. The epsilons of DPPCA(delta=0) add "
        "up plainly: give it a delta, or search a smaller grid."
    )


def _one_of(costs: Iterable[tuple[Event, ...]]) -> tuple[Event, ...]:
    options = tuple(dict.fromkeys(costs))
    return options[0] if len(options) == 1 else (OneOf(options),)
