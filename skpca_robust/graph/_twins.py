"""Boosters that get each moving feature twice, and rise in one copy and fall in the other.

Their scores over a box are lowest and highest at two corners: see
docs/certificates_tables.rst.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..data._rows import Rows
from ._constraints import allowance, obeys
from ._trees import Nodes, Trees

NUMBER = -1


@dataclass(frozen=True)
class Twins:
    """The columns that the boosters get.

    Each comes from one of the `features`, and its `signs` say if the score must rise or
    fall with it. A feature with `categories` gives their positions; or it is one-hot, and
    each column then marks one of the `codes`, which are otherwise `NUMBER`.
    """

    features: np.ndarray
    signs: np.ndarray
    codes: np.ndarray
    categories: Mapping[int, list[Any]]

    @classmethod
    def of(
        cls, moves: np.ndarray, signs: np.ndarray, categories: Mapping[int, list[Any]]
    ) -> Self:
        """Lay out features of which some move, and some have `signs` of the user's."""
        columns = [
            (j, code)
            for j in range(len(moves))
            for code in (
                range(len(categories[j])) if moves[j] and j in categories else [NUMBER]
            )
        ]
        features, codes = np.array(columns, int).reshape(-1, 2).T
        is_doubled = moves[features] & (signs[features] == 0)
        return cls(
            np.r_[features, features[is_doubled]],
            np.r_[
                np.where(is_doubled, 1, signs[features]), [-1] * is_doubled.sum()
            ].astype(int),
            np.r_[codes, codes[is_doubled]],
            categories,
        )

    @property
    def is_native(self) -> np.ndarray:
        """Which columns the boosters read as categories."""
        return np.isin(self.features, [*self.categories]) & (self.codes == NUMBER)

    def table(self, given: Rows) -> np.ndarray:
        """Return the boosters' input. An unknown category is as a missing one."""
        if not (given.is_frame or self.categories or given.data.dtype.char not in "fd"):
            values = given.data.toarray() if given.is_sparse else given.data
            return values.take(self.features, axis=1)
        numeric = np.delete(range(given.width), [*self.categories])
        given.refuse_text(numeric)
        values = np.empty((len(given), given.width))
        values[:, numeric] = given.numbers(numeric)
        for j, known in self.categories.items():
            codes = {value: code for code, value in enumerate(known)}
            values[:, j] = [codes.get(value, np.nan) for value in given.column(j)]
        table, is_hot = values.take(self.features, axis=1), self.codes != NUMBER
        table[:, is_hot] = table[:, is_hot] == self.codes[is_hot]
        return table

    def folded(self, booster: Trees) -> list[Nodes]:
        """Return a booster's trees as they act on the features themselves."""
        is_categorical = np.isin(self.features, [*self.categories])
        trees = []
        for tree in booster.trees:
            missing_left, subsets = np.array(tree.gap_goes_left, bool), {}
            splits = np.flatnonzero(tree.left >= 0)
            for i in splits[is_categorical[tree.feature[splits]]].tolist():
                column = tree.feature[i]
                codes = np.arange(len(self.categories[self.features[column]]) + 1)
                if self.codes[column] == NUMBER:
                    sides = dict(zip(booster.categories[column], tree.subsets[i]))  # noqa: B905
                    mask = [sides.get(code, tree.subsets[i][-1]) for code in codes[:-1]]
                    subsets[i] = np.array([*mask, missing_left[i]], bool)
                else:
                    subsets[i] = (codes == self.codes[column]) < tree.limit[i]
                    missing_left[i] = subsets[i][-1]
            tree = tree._replace(gap_goes_left=missing_left, subsets=subsets)
            trees.append(tree.on_columns(self.features))
        return trees


@dataclass(frozen=True)
class TwinBoosters:
    """Some `boosters` on the `twins`, and the model's own function for each one's score.

    There is one for each class, or one for the second of two.
    """

    twins: Twins
    boosters: Sequence[Trees]
    scores: Sequence[Callable[[np.ndarray], np.ndarray]]

    @cached_property
    def are_monotone(self) -> bool:
        """Whether the fitted trees do as their constraints asked."""
        return all(obeys(booster, self.twins.signs) for booster in self.boosters)

    @cached_property
    def error(self) -> float:
        """Bound how far a margin may pass its corners, by the leaves' own rounding."""
        return 2 * max(b.scale * len(b.trees) * allowance(b) for b in self.boosters)

    @cached_property
    def read(self) -> Twins:
        """The twins that some tree splits on."""
        at, twins = self._split_on, self.twins
        return Twins(
            twins.features[at], twins.signs[at], twins.codes[at], twins.categories
        )

    def at_corners(
        self, low: np.ndarray, high: np.ndarray, is_upper: np.ndarray
    ) -> np.ndarray:
        """Return each class's least score between ends of those `read`, or its greatest."""
        scores, is_rising = np.zeros(is_upper.shape), self.read.signs > 0
        table = np.zeros((len(low), len(self.twins.signs)), self.boosters[0].dtype)
        for k, score in enumerate(self.scores, int(len(self.scores) == 1)):
            table[:, self._split_on] = np.where(
                is_upper[:, [k]] == is_rising, high, low
            )
            scores[:, k] = score(table)
        return scores

    @cached_property
    def _split_on(self) -> np.ndarray:
        # A leaf has feature 0, so there is always one.
        return np.unique(
            np.hstack([booster.nodes.feature for booster in self.boosters])
        )
