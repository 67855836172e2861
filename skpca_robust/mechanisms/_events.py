"""What a private step costs. Each step states its own."""

from typing import Any, NamedTuple


class Gaussian(NamedTuple):
    """Gaussian queries that together have the least noise for this budget."""

    epsilon: float
    delta: float

    def __str__(self) -> str:
        return "Gaussian noise"


class Laplace(NamedTuple):
    """Laplace queries whose epsilons add up to this."""

    epsilon: float

    def __str__(self) -> str:
        return "Laplace noise"


class Training(NamedTuple):
    """Noised sums over Poisson batches, as in DP-SGD.

    The noise is `noise_multiplier` times the greatest norm of one unit's term. So it
    is the same event whether neighbours replace a unit or zero its terms.
    """

    sampling_rate: float
    n_steps: int
    noise_multiplier: float

    def __str__(self) -> str:
        return f"{self.n_steps} steps of DP-SGD"


class OneOf(NamedTuple):
    """The events of one of the `options`; earlier answers may decide which."""

    options: tuple[tuple["Event", ...], ...]


Event = Gaussian | Laplace | Training | OneOf
_KINDS = {kind.__name__: kind for kind in (Gaussian, Laplace, Training)}


def is_all_training(events: tuple[Event, ...]) -> bool:
    """Whether each is a `Training`, or a choice among such."""
    return all(
        all(map(is_all_training, e.options))
        if isinstance(e, OneOf)
        else isinstance(e, Training)
        for e in events
    )


def stored(events: tuple[Event, ...]) -> list[Any]:
    """Return events in built-in types, which is all that a saved model holds."""
    return [
        [type(e).__name__, *(map(stored, e.options) if isinstance(e, OneOf) else e)]
        for e in events
    ]


def restored(entries: list[Any]) -> tuple[Event, ...]:
    """Undo `stored`."""
    return tuple(
        OneOf(tuple(map(restored, rest))) if kind == "OneOf" else _KINDS[kind](*rest)
        for kind, *rest in entries
    )
