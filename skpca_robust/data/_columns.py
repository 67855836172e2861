"""Resolve settings that are given for each column, by position or by name."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from . import _frames
from ._matrices import Matrix
from ._saving import saved_by_name

PerFeature = ArrayLike | Mapping[Any, float]
Bounds = (
    tuple[PerFeature | None, PerFeature | None]
    | Mapping[Any, tuple[float | None, float | None]]
)


class Columns:
    """The columns of a data set: how many there are, and their names if any."""

    def __init__(self, count: int, names: Iterable[Any] = ()) -> None:
        self.count = count
        self.names = list(names)
        self._positions = {name: i for i, name in enumerate(self.names)}

    @classmethod
    def of(cls, X: Any, rows: Matrix) -> "Columns":
        """Describe the user's `X`, which validation turned into `rows`."""
        return cls(rows.shape[1], _frames.names(X))

    def label(self, position: int | np.integer) -> Any:
        """Return what the user calls this column."""
        return self.names[position] if self.names else int(position)

    def position(self, key: Any, setting: str) -> int:
        """Find a column: integers are positions, as in ColumnTransformer."""
        if isinstance(key, Integral) and not self._is_label_alone(key):
            if self._positions.get(key, key) != key:
                raise _ambiguous(setting)
            if not -self.count <= int(key) < self.count:
                raise ValueError(
                    f"{setting} names column {key}, but X has {self.count} columns. "
                    "Positions count from 0."
                )
            return int(key) % self.count
        if key not in self._positions:
            fix = (
                f"Its columns begin {self.names[:8]}."
                if self.names
                else "X has no column names: pass a data frame, or use positions."
            )
            if near := get_close_matches(str(key), [*map(str, self.names)], 1):
                fix = f"Did you mean {near[0]!r}?"
            raise ValueError(f"{setting} names column {key!r}, which X lacks. {fix}")
        return self._positions[key]

    def _is_label_alone(self, key: Any) -> bool:
        """Whether a key, such as a year, names a column and can be no position."""
        return key in self._positions and key not in range(-self.count, self.count)

    def select(self, keys: Any, setting: str) -> np.ndarray:
        """Return the positions for one key, several keys or a boolean mask."""
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            keys = [keys]
        keys = list(keys)
        if keys and all(isinstance(key, bool | np.bool_) for key in keys):
            return np.flatnonzero(self.values(keys, setting))
        return np.unique([self.position(key, setting) for key in keys]).astype(int)

    def values(
        self,
        given: Any,
        setting: str,
        default: float = np.nan,
        *,
        none: float = np.nan,
        needed: Any = slice(None),
    ) -> np.ndarray:
        """Return one number a column, from a scalar, a sequence or a mapping.

        A mapping leaves out columns at `default`, and None stands for `none`. Only
        the `needed` columns must get a number, and only theirs are returned.
        """
        given = plain(given)
        if isinstance(given, LabelledValues):
            if given.labels and all(map(self._is_label_alone, given.labels)):
                given = dict(zip(given.labels, given.values, strict=True))
            elif given.labels != self.names and set(given.labels) == set(self.names):
                raise _ambiguous(setting)
            else:
                given = given.values
        if isinstance(given, Mapping):
            values = np.full(self.count, default)
            for key, value in given.items():
                values[self.position(key, setting)] = none if value is None else value
        else:
            given = np.asarray(given)
            if given.dtype == object:
                given = np.where(np.equal(given, np.array(None)), none, given)
            if given.shape not in ((), (self.count,)):
                raise ValueError(
                    f"{setting} has shape {given.shape}, but X has {self.count} "
                    "columns. Give one number, or one for each column."
                )
            values = np.broadcast_to(given, self.count).astype(np.float64)
        lacking = np.arange(self.count)[needed][np.isnan(values[needed])]
        if missing := [self.label(i) for i in lacking[:5]]:
            raise ValueError(
                f"{setting} has no value for columns {missing}. Give a number for each."
            )
        return values[needed]

    def bounds(
        self, bounds: Bounds, needed: Any = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest value of each column that is `needed`."""
        low, high = (
            self.values(side, "bounds", none=open_side, needed=needed)
            for side, open_side in zip(
                split_bounds(bounds), (-np.inf, np.inf), strict=True
            )
        )
        for i in np.flatnonzero(low > high)[:1]:
            label = self.label(np.arange(self.count)[needed][i])
            raise ValueError(
                f"bounds must be (low, high), but column {label!r} has low "
                f"{low[i]:g} above high {high[i]:g}. Swap them."
            )
        return low, high

    def breach(
        self, least: np.ndarray, most: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> str | None:
        """Describe the first column that leaves its bounds by more than rounding."""
        sides = np.array([least, most, low, high], dtype=np.float64)
        size = np.abs(np.nan_to_num(sides, posinf=0, neginf=0))
        # A bound at 0 is missed by rounding on the scale of the column's values.
        slack = 1e-6 * size[:2].max(axis=0) + 1e-12 * size[2:].max(axis=0)
        for i in np.flatnonzero((least < low - slack) | (most > high + slack)):
            return (
                f"column {self.label(i)!r} runs from {least[i]:g} to {most[i]:g}, "
                f"outside its bounds ({low[i]:g}, {high[i]:g})"
            )
        return None

    def subset(self, positions: np.ndarray) -> "Columns":
        """Return some of the columns, under the labels that they have here."""
        return Columns(len(positions), [self.label(i) for i in positions])


@saved_by_name
class LabelledValues:
    """What a series says when its labels are not names, without pandas."""

    def __init__(self, labels: list[Any], values: np.ndarray) -> None:
        self.labels, self.values = labels, values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype)

    def __repr__(self) -> str:
        return repr(dict(zip(self.labels, self.values.tolist(), strict=True)))


def _ambiguous(setting: str) -> ValueError:
    return ValueError(
        f"The integers that name columns in {setting} could be labels or positions, "
        "which differ in X. Label the columns with strings, by X.rename(columns=str), "
        "and use those names."
    )


def split_bounds(bounds: Any) -> tuple[Any, Any]:
    """Return the low and the high side of `bounds`, however it is spelt."""
    try:
        if isinstance(bounds, Mapping):
            return (
                {key: low for key, (low, _) in bounds.items()},
                {key: high for key, (_, high) in bounds.items()},
            )
        low, high = bounds
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be (low, high) or {{column: (low, high)}}, got {bounds!r}."
        ) from None
    return low, high


def plain(setting: Any) -> Any:
    """Replace series and one-row frames in a setting with what they mean."""
    if isinstance(setting, tuple | list):
        return (tuple if isinstance(setting, tuple) else list)(map(plain, setting))
    if isinstance(setting, np.ndarray | np.generic) or not hasattr(setting, "shape"):
        return setting
    values = np.asarray(setting).ravel()
    if not any(
        isinstance(value, str) for value in values
    ):  # A bound may name a column.
        values = np.asarray(setting, dtype=np.float64).ravel()
    names = _frames.names(setting) or list(getattr(setting, "index", ()))
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    if len(names) == len(values) and any(isinstance(name, str) for name in names):
        return dict(zip(names, values.tolist(), strict=True))
    is_labelled = hasattr(setting, "iloc") and len(names) == len(values)
    return LabelledValues(names, values) if is_labelled else values


class PlainSettings(BaseEstimator):
    """An estimator that saves its per-column settings without pandas or polars."""

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {
            k: plain(state[k]) for k in {"bounds", "feature_scale"} & {*state}
        }
