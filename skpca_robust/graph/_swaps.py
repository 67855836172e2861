"""Swaps of categories: which there are, and what each does to the features.

A row's code in a categorical column is the position of its category. A swap has a
code for each such column, and `KEEP` where it leaves the column alone.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from difflib import get_close_matches
from functools import cached_property
from itertools import chain, combinations, islice, product
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ..data._frames import categories
from ..data._matrices import BLOCK_SIZE
from ..data._rows import Rows
from ..data._text import lookalikes
from ..threat._emptiness import MIN_ROWS
from ..threat._lookup import find_holes
from ..threat._region import Region
from ._ops import Op, run
from ._trace import Trace

KEEP = UNKNOWN = -1
MISSING = MIXED = -2
# Up to this many ways to swap, each is tried.
MAX_LISTED = 1000


def lacks_categories(column: Any) -> str:
    """Say that nothing tells what a column may be swapped to."""
    return (
        f"Column {column!r} is categorical, but no encoder reads it as it is, so its "
        "categories are unknown. List the swaps in transitions, or add a OneHotEncoder; a "
        "search needs only a categorical dtype. Columns that are already one-hot go as a "
        "list inside categorical."
    )


def _is_typo(value: Any, near: list[str]) -> bool:
    """Whether it is a word that nearly matches one. Codes such as "g10" often do."""
    return bool(near) and isinstance(value, str) and not any(map(str.isdigit, value))


class Swaps:
    """The categorical columns of a threat, and their categories.

    Where only some swaps are allowed, `pairs` has their codes (from, to) under the
    column's index, and its categories are those that they name.
    """

    _is_reversed = False

    def __init__(self, steps: Sequence[Op], traced: Trace, threat: Region) -> None:
        self.steps, self.columns, self.frozen = steps, threat.columns, threat.frozen
        # A column that the pipeline drops has no categories, and needs none.
        # But a transition may end on a missing value's marker, or matter to the user's
        # rule.
        read = {*traced.read, *threat.transitions}
        self.groups = [g for g in threat.groups if not read.isdisjoint(g)]
        self.max_swaps = min(threat.max_swaps, len(self.groups))
        self._markers = {
            position: marker for position, (marker, _) in traced.markers.items()
        }
        self._width, self._known = traced.dense_width, traced.categories
        self._missing, self._transitions = threat.missing, threat.transitions
        self._forgotten, unlisted = traced.forgotten, traced.unlisted
        # There, a swap may end on a category that no encoder lists.
        self._partly_listed = {*unlisted.partial} - unlisted.complete | {
            *unlisted.pooled
        }
        self.categories = [self._categories(g) for g in self.groups]
        self.sizes = [len(categories) for categories in self.categories]
        self.pairs = {
            index: np.array(
                [
                    (codes[old], codes[new])
                    for old, new in threat.transitions[group[0]]
                    if old in codes and new in codes
                ],
                int,
            ).reshape(-1, 2)
            for index, (group, codes) in enumerate(
                zip(self.groups, self._codes, strict=True)
            )
            if group[0] in threat.transitions
        }

    def check_transitions(self, table: Rows | None) -> None:
        """Refuse a category that the model lacks, and the table too if it may be read."""
        for position in [int(g[0]) for g in self.groups if len(g) == 1]:
            pairs, known = (
                self._transitions.get(position, []),
                self._known.get(position),
            )
            # A model that shows no categories may know any that a swap ends on.
            named = set(chain(*pairs)) if known else {old for old, _ in pairs}
            have = set(known or ())
            if named <= have or position in self._forgotten:
                continue
            if table is None and not known:
                continue
            if table is not None:
                have |= {*table.column(position), *categories(table.data, position)}
            listed = sorted(have - {None}, key=str)
            for value in sorted(named - have, key=str)[:1]:
                near = get_close_matches(str(value), map(str, listed), 1, 0.7)
                home = "encoder's categories" if known else "column's categorical dtype"
                fix = f"If it is only rare, list it in the {home}."
                if near and near != [str(value)]:
                    fix = f"Did you mean {near[0]!r}? {fix}"
                message = (
                    f"transitions has {value!r} for column "
                    f"{self.columns.label(position)!r}, whose categories are "
                    f"{listed[:10]}. {fix}"
                )
                # With no list to go by, a category may just be absent from these rows.
                if known or lookalikes([value], listed) or _is_typo(value, near):
                    raise ValueError(message)

    def check_categories(self, table: Rows) -> None:
        """Refuse a column that has none of the model's categories, as if recoded."""
        for group in self.groups if len(table) >= MIN_ROWS else ():
            if len(group) > 1 or not (known := self._known.get(int(group[0]))):
                continue
            shown = {*table.column(group[0])} - {None, *self.markers(group)}
            if len(shown) > 1 and shown.isdisjoint(known):
                self.codes(table)  # It names a mere change of spelling.
                raise ValueError(
                    f"Column {self.columns.label(group[0])!r} holds "
                    f"{sorted(shown, key=str)[:3]}, but none of the model's categories, "
                    f"such as {known[:3]}. Encode it as it was in fit."
                )

    def allows(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Return which swaps change each column that they name, as the threat allows."""
        is_void = (new == old) | (old == MISSING)
        for i, pairs in self.pairs.items():
            codes = old[..., i] * self.sizes[i] + new[..., i]
            is_void[..., i] |= ~np.isin(codes, pairs @ [self.sizes[i], 1])
        return ~(is_void & (new != KEEP)).any(axis=-1)

    @property
    def owners(self) -> np.ndarray:
        """For each category of each column, the index of that column."""
        return np.repeat(range(len(self.sizes)), self.sizes)

    @property
    def ends(self) -> np.ndarray:
        """For each category of each column, its code."""
        return np.concatenate([np.arange(size) for size in self.sizes])

    @property
    def singles(self) -> np.ndarray:
        """For each category of each column, the swap to just that."""
        swaps = np.full((sum(self.sizes), len(self.groups)), KEEP)
        swaps[np.arange(len(swaps)), self.owners] = self.ends
        return swaps

    @cached_property
    def listed(self) -> np.ndarray | None:
        """Every swap, fewest columns first; None if there are too many to try."""
        everything = (
            [dict(zip(chosen, codes, strict=True)).get(i, KEEP) for i in range(width)]
            for width in [len(self.groups)]
            for count in range(1, self.max_swaps + 1)
            for chosen in combinations(range(width), count)
            for codes in product(*(range(self.sizes[i]) for i in chosen))
        )
        swaps = list(islice(everything, MAX_LISTED + 1))
        shape = len(swaps), len(self.groups)
        return None if shape[0] > MAX_LISTED else np.array(swaps, int).reshape(shape)

    def reversed(self, others: Mapping[int, list[Any]]) -> Self:
        """Return the swaps that undo these, which may also end on some `others`."""
        other = copy(self)
        other._codes = self._codes
        vars(other).pop("listed", None)
        other.pairs = {index: pairs[:, ::-1] for index, pairs in self.pairs.items()}
        other.categories = [
            np.fromiter([*known, *others[i]], object) if i in others else known
            for i, known in enumerate(self.categories)
        ]
        # A row's own code stays among the old ones: no swap ends on any other.
        other.sizes, other._is_reversed = [*map(len, other.categories)], True
        return other

    def effects(self, row: Rows) -> sparse.csr_array:
        """Return the features of `row` under each category, less the first one's."""

        def features(owners: np.ndarray, codes: np.ndarray) -> sparse.csr_array:
            swaps = np.full((len(owners), len(self.groups)), KEEP)
            swaps[np.arange(len(owners)), owners] = codes
            copies = self.apply(row.take(np.zeros_like(owners)), swaps)
            matrix = sparse.csr_array(run(self.steps, copies).matrix())
            # A formula may have no value for a category.
            np.nan_to_num(matrix.data, copy=False)
            return matrix

        owners, codes = self.owners, self.ends
        parts = [
            features(owners[span], codes[span])
            - features(owners[span], 0 * codes[span])
            for span in gen_batches(len(codes), max(1, BLOCK_SIZE // self._width))
        ]
        return sparse.vstack(parts, format="csr")

    def codes(self, table: Rows) -> np.ndarray:
        """Return each row's code in each categorical column."""
        codes = np.empty((len(table), len(self.groups)), int)
        for index, (group, known) in enumerate(
            zip(self.groups, self._codes, strict=True)
        ):
            values = (
                self._hot(table, group) if len(group) > 1 else table.column(group[0])
            )
            other = MISSING if len(group) > 1 else self._other(group)
            codes[:, index] = [known.get(value, other) for value in values]
            if len(group) == 1:
                self._refuse_lookalikes(group[0], {*values} - known.keys(), index)
        return codes

    def _refuse_lookalikes(self, position: int, others: set[Any], index: int) -> None:
        """Refuse a listed category in another type or case: its swaps would be missed."""
        if not (others := others.difference(self._known.get(position, ()))):
            return
        listed = [*self._known.get(position, ()), *self.categories[index]]
        for value, category in lookalikes(others, listed):
            raise ValueError(
                f"Column {self.columns.label(position)!r} holds {value!r}, which is not "
                f"quite its category {category!r}. Spell the column as in fit, with the "
                "same type, case and spaces."
            )

    def apply(self, table: Rows, swaps: np.ndarray) -> Rows:
        """Return the table with one swap made in each row."""
        edits, one_hot = {}, dict[int, np.ndarray]()
        for index in np.flatnonzero((swaps != KEEP).any(axis=0)):
            group, is_made = self.groups[index], swaps[:, index] != KEEP
            new = self.categories[index][swaps[:, index]]
            if len(group) > 1:
                values = np.where(is_made, group[:, None] == new, np.nan)
                one_hot.update(zip(group, values, strict=True))
            else:
                edits[group[0]] = np.flatnonzero(is_made), new[is_made]
        if one_hot:
            table = table.with_numbers(
                [*one_hot], np.transpose([*one_hot.values()]), True
            )
        return table.with_categories(edits) if edits else table

    @cached_property
    def _codes(self) -> list[dict[object, int]]:
        # What one branch takes for a missing value may be a category to another.
        return [
            dict.fromkeys([None, *self.markers(group)], MISSING)
            | {value: code for code, value in enumerate(categories)}
            for group, categories in zip(self.groups, self.categories, strict=True)
        ]

    def markers(self, group: np.ndarray) -> list[object]:
        """Return the values that mean a missing value in a categorical column."""
        position = group[0] if len(group) == 1 else -2
        return [self._markers.get(position), *self._missing.get(position, ())]

    def _other(self, group: np.ndarray) -> int:
        """Return the code of a category that is not listed."""
        is_no_end = self._is_reversed and group[0] not in self._partly_listed
        return MISSING if is_no_end or group[0] in self._transitions else UNKNOWN

    def _categories(self, group: np.ndarray) -> np.ndarray:
        position = int(group[0])
        if len(group) > 1:
            return group[~np.isin(group, self.frozen)]
        if position in self._transitions:
            named = dict.fromkeys(chain(*self._transitions[position]))
            return np.fromiter(named, object, len(named))
        if position not in self._known:
            raise ValueError(lacks_categories(self.columns.label(position)))
        markers = self._missing.get(position, ())
        return np.array([v for v in self._known[position] if v not in markers], object)

    def _hot(self, table: Rows, group: np.ndarray) -> list[int]:
        """Return the position of each row's 1, or -1 for a missing value."""
        values = table.numbers(group)
        holes = find_holes(self._missing, table, group)
        is_marked = (values == holes[:, None]).any(axis=0) & ~np.isin(values, (0, 1))
        is_missing = (np.isnan(values) | is_marked).any(axis=1)
        is_one_hot = np.isin(values, (0, 1)).all(axis=1) & (values.sum(axis=1) == 1)
        if not (is_missing | is_one_hot).all():
            row = values[np.argmin(is_missing | is_one_hot)]
            raise ValueError(
                f"Columns {[self.columns.label(j) for j in group[:8]]} are a one-hot "
                f"group, but a row has {row[:8]} there. Encode them with a column for "
                "every category, or leave the encoding to the pipeline."
            )
        return np.where(is_missing, -1, group[values.argmax(axis=1)]).tolist()
