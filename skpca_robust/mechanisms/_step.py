"""What the private estimators share: a budget, a seed, and a record of the spend."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

from sklearn.base import BaseEstimator

from ..data._params import RandomState, check_size
from ..data._people import People
from ..data._searches import is_being_tuned
from ..data._stack import frames
from ._events import Event, Gaussian, Laplace, Training, stored

# Below these, rounding in the calibration could leave too little noise.
LEAST_EPSILON, _LEAST_DELTA = 1e-6, 1e-100
_EMPTY_EPSILON = 100


class Spend(NamedTuple):
    """What one fit cost. `events` are stored ones, and `choice` is a `Choice` as a dict.

    `events` are for replacing one unit, and `zeroed_events` for zeroing its terms.
    `n_samples` counts the units. `grouping` is None for rows, and else the people's token.
    """

    epsilon: float
    delta: float
    n_samples: int
    is_seeded: bool
    events: list[Any]
    has_read_classes: bool = False
    choice: dict[str, Any] | None = None
    name_in_search: str = ""
    was_tuned: bool = False
    zeroed_events: list[Any] | None = None
    grouping: int | None = None


class Choice(NamedTuple):
    """What a search cost, its final fit included. Each of that fit's steps holds a copy.

    `token` tells one search from another. `faults` has the name, the kind and the reason of
    each step that was not private in a trial, and `assumes` what the trials assumed.
    `public` names the steps that the user vouched for. The rest is as in `Spend`.
    """

    token: int
    epsilon: float
    delta: float
    n_samples: int
    n_candidates: int
    is_seeded: bool
    events: list[Any]
    faults: list[tuple[str, str, str]]
    assumes: list[str]
    public: Sequence[str] = ()
    zeroed_events: list[Any] | None = None
    grouping: int | None = None


class PrivateSearch:
    """A search that pays for its choice."""

    __metadata_request__fit: ClassVar = {"groups": True}
    # A `Choice`, as a dict.
    _choice: dict[str, Any]


class PrivateStep(BaseEstimator):
    """An estimator whose `fit` is differentially private."""

    # Groups that are routed to a pipeline reach all its private steps, unasked.
    __metadata_request__fit: ClassVar = {"groups": True}
    epsilon: float
    delta: float
    random_state: RandomState
    # A `Spend`, as a dict: saved models hold built-in types alone.
    _spent: dict[str, Any]

    def _mechanism(self, delta: float) -> type:
        """Return the type of its event, if it gets a share of a budget with this delta."""
        raise NotImplementedError

    def _event(
        self, epsilon: float, delta: float, beside: tuple[Event, ...] = ()
    ) -> Event:
        """Return what a fit costs at this budget. Training can fill one `beside` others."""
        raise NotImplementedError

    def _zeroed_event(self, epsilon: float, delta: float, n_units: int) -> Event:
        """Return the same for neighbours in which one unit's terms are zeroed."""
        raise NotImplementedError

    def _check_private(self) -> None:
        """Refuse settings under which an unseeded fit would give rows away."""

    def _record(
        self, people: People, is_seeded: bool, has_read_classes: bool = False
    ) -> None:
        budget = float(self.epsilon), float(self.delta)
        self._spent = Spend(
            *budget,
            people.count,
            is_seeded,
            stored((self._event(*budget),)),
            has_read_classes,
            was_tuned=is_being_tuned(),
            zeroed_events=stored((self._zeroed_event(*budget, people.count),)),
            # A seeded fit repeats to the bit, and makes no claim that needs the token.
            grouping=people.token and (0 if is_seeded else people.token),
        )._asdict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give a model that was saved without events the one that its record stands for."""
        if "events" not in (old := state.get("_spent", {"events": []})):
            spent, budget = dict(old), (old["epsilon"], old["delta"])
            run = spent.pop("training", None)
            event = Training(*run) if run else one_shot(*budget)
            state = state | {
                "_spent": Spend(**spent, events=stored((event,)))._asdict()
            }
        super().__setstate__(state)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, but refuse a seed that an ensemble hands to its members.

        Parameters
        ----------
        **params : dict
            The estimator's parameters.

        Returns
        -------
        self
            The estimator.
        """
        is_seeding = (
            self.random_state is None and params.get("random_state") is not None
        )
        if is_seeding and any(
            f.f_code.co_name == "_set_random_states" for f in frames()
        ):
            raise ValueError(
                f"An ensemble is giving its {type(self).__name__} a random_state, which is "
                "saved with the model and gives the noise away. Keep private steps out of "
                "ensembles."
            )
        return super().set_params(**params)


def has_taken_groups(estimator: Any) -> bool:
    """Whether it is a private step that was fitted with groups."""
    spent = (
        getattr(estimator, "_spent", {}) if isinstance(estimator, PrivateStep) else {}
    )
    return spent.get("grouping") is not None


def one_shot(epsilon: float, delta: float) -> Event:
    """Return the event of `Mechanism.of` at this budget."""
    return Gaussian(epsilon, delta) if delta else Laplace(epsilon)


def check_budget(epsilon: Any, delta: Any) -> None:
    """Require a budget for which the noise can be calibrated."""
    check_size(epsilon, "epsilon")
    check_size(delta, "delta", zero=True)
    if delta >= 1:
        raise ValueError(f"delta must be below 1, and below 1/n; got {delta}.")
    if epsilon < LEAST_EPSILON or 0 < float(delta) < _LEAST_DELTA:
        raise ValueError(
            f"The noise for epsilon={epsilon:g} and delta={delta:g} cannot be computed "
            f"in floating point. Use an epsilon of at least {LEAST_EPSILON:g}, and a "
            f"delta of at least {_LEAST_DELTA:g}."
        )


def empty_guarantees(
    epsilon: float, delta: float, count: int, unit: str = "row"
) -> list[str]:
    """Say why this budget promises nothing, if so. The `count` of units is public."""
    causes = []
    if delta >= 1 / count:
        causes.append(
            f"delta={delta:g} is at least 1/n for these {count} {unit}s, so the "
            f"guarantee is empty: publishing a random {unit} whole would meet it. Use a "
            f"delta well below {1 / count:.1g}."
        )
    if epsilon > _EMPTY_EPSILON:
        causes.append(
            f"epsilon={epsilon:g} allows any {unit} to be told from any other, so the "
            "guarantee is empty. Budgets that protect are below about 10."
        )
    return causes


def warn_of(messages: list[str]) -> None:
    """Warn of each, at the line that called the caller."""
    for message in messages:
        warnings.warn(message, UserWarning, stacklevel=3)
