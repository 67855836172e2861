"""Check and change the list of skorch callbacks."""

from copy import deepcopy
from typing import Any

from skorch.callbacks import Callback, LRScheduler


def check_callbacks(callbacks: Any) -> None:
    """Require None, or a list of skorch callbacks, each alone or after a name."""
    if callbacks is None:
        return
    if not isinstance(callbacks, list | tuple) or not all(
        isinstance(item[-1] if isinstance(item, list | tuple) else item, Callback)
        for item in callbacks
    ):
        raise TypeError(
            "callbacks must be a list of skorch callbacks, such as "
            f"[LRScheduler('StepLR', step_size=10)]; got {callbacks!r}."
        )


def has_schedule(callbacks: Any) -> bool:
    """Whether one of them sets the learning rate."""
    return any(
        isinstance(item[-1] if isinstance(item, list | tuple) else item, LRScheduler)
        for item in callbacks or ()
    )


def with_callback_params(callbacks: Any, params: dict[str, Any]) -> list[Any]:
    """Return a copy with each ``name__setting`` set, and each ``name`` replaced.

    As in skorch, a callback with no name goes by its class, and None removes one.
    """
    check_callbacks(callbacks)
    named = [
        tuple(item) if isinstance(item, list | tuple) else (type(item).__name__, item)
        for item in deepcopy(list(callbacks or []))
    ]
    for key, value in sorted(params.items()):
        (name, _, setting), names = key.partition("__"), [name for name, _ in named]
        if names.count(name) != 1:
            raise ValueError(
                f"callbacks__{key} needs one callback named {name!r}, but the names are "
                f"{names}. Name each, as in callbacks=[('es', EarlyStopping())]."
            )
        callback = named[position := names.index(name)][1]
        if not setting:
            named[position : position + 1] = [(name, deepcopy(value))] * bool(value)
        # A schedule passes any setting on to its policy.
        elif isinstance(callback, LRScheduler) or setting in callback.get_params():
            callback.set_params(**{setting: value})
        else:
            raise ValueError(
                f"The callback {name!r} has no setting {setting!r}. Use one of "
                f"{sorted(callback.get_params())}."
            )
    # skorch refuses two callbacks that were given the same name.
    return [item[1] if item[0] == type(item[1]).__name__ else item for item in named]
