"""Whose each row is. The unit of privacy is a person, who without groups is one row."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_series

from ._stack import frames, library_of

Unit = Literal["row", "group"]
_KINDS = str, bytes, UUID, (Real, Decimal)


@dataclass(frozen=True, eq=False)
class People:
    """`count` people. With groups, `owners` has each row's person, and no id is kept.

    A person's term in a sum is the mean of their rows' terms. So it lies in any convex set
    that holds a row's, and has a row's sensitivity. Only `count` is public.
    """

    count: int
    owners: np.ndarray | None = None

    @classmethod
    def of(cls, groups: Any, n_rows: int) -> Self:
        """Validate a user's `groups`, which may be None."""
        if groups is None:
            return cls(n_rows)
        return cls.with_ids(check_ids(groups, n_rows))

    @classmethod
    def with_ids(cls, ids: list[Any]) -> Self:
        """Order the people as they first appear, however their ids are spelt."""
        numbers: dict[Any, int] = {}
        owners = np.array([numbers.setdefault(id_, len(numbers)) for id_ in ids], int)
        return cls(len(numbers), owners)

    @property
    def unit(self) -> Unit:
        """What a report calls one of them."""
        return "row" if self.owners is None else "group"

    @cached_property
    def token(self) -> int | None:
        """A random number, shared by steps that get these groups within one outer fit.

        A saved digest of the groups would give away how many rows each person has. So the
        digests stay in that fit's frame, and end with it.
        """
        if self.owners is None:
            return None
        fits = [
            frame
            for frame in frames()
            if frame.f_code.co_name in ("fit", "fit_transform", "fit_predict")
            and library_of(frame) in ("sklearn", "imblearn", "skpca_robust")
        ]
        tokens = fits[-1].f_locals.setdefault("_group_tokens", {}) if fits else {}
        digest = hashlib.sha256(self.owners.tobytes()).digest()
        return tokens.setdefault(digest, 1 + secrets.randbits(62))

    @cached_property
    def shares(self) -> np.ndarray | None:
        """Each row's weight in its person's mean, if there are groups."""
        if self.owners is None:
            return None
        return 1 / np.bincount(self.owners)[self.owners]

    def rows_of(self, chosen: np.ndarray) -> np.ndarray:
        """Return the positions of all the rows of some people."""
        if self.owners is None:
            return chosen
        is_chosen = np.zeros(self.count, bool)
        is_chosen[chosen] = True
        return np.flatnonzero(is_chosen[self.owners])

    def weighted(
        self, terms: np.ndarray, rows: Any = slice(None), power: float = 1
    ) -> np.ndarray:
        """Return the `terms` of these `rows`, each times a power of its share."""
        return (
            terms if self.shares is None else (terms.T * self.shares[rows] ** power).T
        )

    def total(self, terms: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Return what the `terms` of these `rows` add to a sum over people."""
        return self.weighted(terms, rows).sum(axis=0)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return each person's mean of one value a row."""
        if self.owners is None:
            return values
        # Summing equal values may round, and a tie must stay one.
        least = np.full(self.count, np.inf)
        np.minimum.at(least, self.owners, values := values.clip(-1e300, 1e300))
        return least + np.bincount(
            self.owners, self.weighted(values - least[self.owners])
        )

    def count_among(self, rows: np.ndarray) -> int:
        """Return how many people have one of these rows."""
        return len(rows if self.owners is None else np.unique(self.owners[rows]))


def check_ids(groups: Any, n_rows: int, name: str = "groups") -> list[Any]:
    """Return one id for each row. No error quotes an id."""
    ids = _as_list(groups)
    if ids is None or len(ids) != n_rows:
        found = f"a {type(groups).__name__}" if ids is None else f"{len(ids)} ids"
        raise ValueError(
            f"{name} must be one column, with an id for each of the {n_rows} rows; got "
            f"{found}. Pass the ids themselves, as in {name}=table['person']."
        )
    if any(map(_is_missing, ids)):
        raise ValueError(
            f"{name} has missing ids, and such a row could be anybody's. Drop those rows, "
            "or fill in whose they are."
        )
    types = set(map(type, ids))
    if bool in types or not any(all(issubclass(t, k) for t in types) for k in _KINDS):
        raise ValueError(
            f"{name} has ids of type {' and '.join(sorted(t.__name__ for t in types))}. "
            "Make them all text or all numbers, so that no person has two spellings."
        )
    return ids


def _as_list(groups: Any) -> list[Any] | None:
    """Keep each id's own type and digits, which NumPy would cast to a common one."""
    if hasattr(groups, "tolist"):
        return groups.tolist() if np.ndim(groups) == 1 else None
    if hasattr(groups, "to_pylist"):
        return groups.to_pylist()
    if is_into_series(groups):
        return nw.from_native(groups, series_only=True).to_list()
    is_list = isinstance(groups, Sequence) and not isinstance(groups, str | bytes)
    return list(groups) if is_list else None


def _is_missing(id_: Any) -> bool:
    if isinstance(id_, str | bytes):
        return not id_.strip()
    if isinstance(id_, float | np.floating | Decimal):
        return id_ != id_ or abs(id_) == np.inf
    return id_ is None or type(id_).__name__ in ("NAType", "NaTType")
