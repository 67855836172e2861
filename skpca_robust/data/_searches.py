"""What a scorer must do differently inside one of scikit-learn's searches."""

import math
from collections.abc import Callable
from functools import wraps
from itertools import dropwhile, islice, takewhile
from typing import Any, NoReturn, TypeVar, cast

from ._stack import frames, library_of, module_of

Call = TypeVar("Call", bound=Callable[..., float])
_PICKLERS = "pickle", "copyreg", "cloudpickle", "joblib.externals.cloudpickle"
_CARRIERS = (
    *("joblib.externals.loky", "joblib.pool", "multiprocessing", "concurrent"),
    *("loky", "dask", "distributed", "ray", "pyspark"),
)


class _Refusal:
    """Stands for a score, and raises its error when the search reads it."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    @property
    def item(self) -> NoReturn:
        raise self.error


def stops_a_search(call: Call) -> Call:
    """Let a scorer's error through a search whose `error_score` is NaN, the default.

    Otherwise every score may be NaN, and the first candidate wins.
    """

    @wraps(call)
    def scored(*args: Any, **kwargs: Any) -> Any:
        try:
            return call(*args, **kwargs)
        except (ValueError, TypeError, ImportError) as error:
            if not _would_become_nan():
                raise
            return _Refusal(error)

    return cast(Call, scored)


def _would_become_nan() -> bool:
    callers = islice(frames(), 2, None)
    for frame in takewhile(lambda frame: library_of(frame) == "sklearn", callers):
        if frame.f_code.co_name == "_score" and "error_score" in frame.f_locals:
            stand_in = frame.f_locals["error_score"]
            return isinstance(stand_in, float) and math.isnan(stand_in)
    return False


def is_sent_to_a_worker() -> bool:
    """Whether the pickle under way is a parallel backend's, and not a file's."""
    modules = map(module_of, frames())
    outside = dropwhile(
        lambda name: _is_in(name, ("skpca_robust", *_PICKLERS)), modules
    )
    return _is_in(next(outside, ""), _CARRIERS)


def is_being_tuned() -> bool:
    """Whether the fit under way is one of an ordinary search, or its refit."""
    fits = (frame for frame in frames() if frame.f_code.co_name == "fit")
    callers = (type(frame.f_locals.get("self")) for frame in fits)
    return any(hasattr(kind, "_run_search") for kind in callers)


def _is_in(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)
