"""A sum of trees, in one form for every library."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..data._rounding import rounding_factor
from ..data._rows import Rows
from ._links import LINKS, Name
from ._ops import Op, Opaque

if TYPE_CHECKING:
    from ._twins import TwinBoosters

# Leaves on this grid, such as whole votes, add up with no rounding.
GRID = 2.0**-20
# The numbers from the first on, and under the second.
Gap = tuple[float, float]
# Just 0 would do, but a move off it must survive scaling. All these are 0 in float32.
_UNSTORED = -1e-100, 1e-100


class Nodes(NamedTuple):
    """The nodes of a tree, root first. A leaf has a `left` of -1.

    A value goes right from `limit` on. At the nodes in `subsets`, a category goes left
    if the mask marks it; the mask's last entry is for an unknown one.
    """

    feature: np.ndarray
    limit: np.ndarray
    left: np.ndarray
    right: np.ndarray
    gap_goes_left: np.ndarray
    values: np.ndarray
    subsets: Mapping[int, np.ndarray] = {}

    def on_columns(self, columns: np.ndarray) -> Self:
        """Return the tree, for input that has its features in these columns."""
        return self._replace(feature=columns[self.feature * (self.left >= 0)])


def takes_any(forest: "Trees", features: Rows) -> str | None:
    """Refuse no input."""
    return None


@dataclass(frozen=True, eq=False)
class Trees(Op):
    """A model that adds up, in `dtype`, one leaf of each tree and `base`.

    Attributes
    ----------
    real
        The model's own method for those sums; for `link` "vote", for their means, which
        are probabilities.
    link, scale
        What it makes of the sums, once they are scaled. "logistic" is their softmax.
    is_reweighted
        Whether its votes were scaled, which rounds otherwise than the model does.
    gaps, unfolded
        The numbers that it takes for missing; and the features whose nodes say so already.
    skips_zeros
        Whether it takes for missing what a sparse matrix does not store.
    categories, own_codes
        The features that it reads as categories, and what encodes them where we cannot.
    forgets
        The features that it may have been fitted on more categories of.
    names
        Those by which it finds a frame's columns, if it does.
    refusal
        Says why some input is treated otherwise than the nodes say.
    twins
        The boosters behind it, if their corners may bound it.
    """

    trees: Sequence[Nodes]
    real: Callable[[Any], np.ndarray]
    link: Literal["vote"] | Name = "logistic"
    dtype: str = "d"
    scale: float = 1.0
    base: np.ndarray | float = 0.0
    second_wins_ties: bool = False
    is_reweighted: bool = False
    gaps: Sequence[Gap] = ()
    unfolded: Collection[int] = ()
    skips_zeros: bool = False
    categories: Mapping[int, list[Any]] = field(default_factory=dict)
    truncates_codes: bool = False
    forgets: Collection[int] = ()
    own_codes: Callable[[Any], np.ndarray] | None = None
    names: Sequence[Any] = ()
    refusal: Callable[[Self, Rows], str | None] = takes_any
    twins: "TwinBoosters | None" = None

    def on(self, given: Rows) -> "Trees | Opaque":
        """Return the trees as they read input in this container and order."""
        if cause := self.refusal(self, given):
            return Opaque(cause, source=self.source)
        if self.skips_zeros and sparse.issparse(given.data):
            return replace(self, gaps=[*self.gaps, _UNSTORED])
        if (at := self.places(given)) is None:
            return self
        return replace(
            self,
            trees=[tree.on_columns(at) for tree in self.trees],
            categories={int(at[j]): known for j, known in self.categories.items()},
        )

    def places(self, given: Rows) -> np.ndarray | None:
        """Return where it finds its features, unless that is by position."""
        if not (len(self.names) and given.is_frame):
            return None
        places = {str(name): j for j, name in enumerate(given.columns.names)}
        at = np.array([places.get(name, -1) for name in self.names])
        return None if -1 in at or (at == np.arange(len(at))).all() else at

    def cannot_follow(self, features: Rows) -> str | None:
        """Say why no move can be followed to these features' splits, if so."""
        if self.gaps and self.unfolded == ():
            return f"{self.source} takes some numbers for missing values."
        return features.complaint_of_text(self._numeric)

    def output(self, margins: np.ndarray) -> np.ndarray:
        """Return its prediction, or its probability of the second of two classes."""
        if self.link == "vote":
            return (len(self.trees) + margins) / 2 / len(self.trees)
        return LINKS[self.link].output(self.scale * margins)

    @cached_property
    def is_exact(self) -> bool:
        """Whether its sums have no rounding."""
        is_count = self.link == "vote" and not self.is_reweighted
        return is_count and not (self.nodes.values % GRID).any()

    def error(self, base: np.ndarray) -> float:
        """Bound the rounding of a margin, in a row and in the one that gave `base`."""
        size = np.maximum.reduceat(abs(self.nodes.values), self.roots).sum(
            axis=0
        ) + abs(base)
        return 4 * rounding_factor(len(self.trees) + 2, self.dtype) * float(size.max())

    @cached_property
    def roots(self) -> np.ndarray:
        """Where each tree starts in `nodes`."""
        return np.cumsum([0, *(len(tree.left) for tree in self.trees[:-1])])

    @cached_property
    def nodes(self) -> Nodes:
        """All trees, one after the other."""
        columns = zip(*(tree[:-1] for tree in self.trees), strict=True)
        feature, limit, left, right, missing_left, values = map(np.concatenate, columns)
        start = np.repeat(self.roots, np.diff([*self.roots, len(left)]))
        is_leaf = left < 0
        left, right = (np.where(is_leaf, -1, side + start) for side in (left, right))
        values = np.where(is_leaf[:, None], values, 0).astype(np.float64)
        return Nodes(
            feature * ~is_leaf, limit, left, right, missing_left.astype(bool), values
        )

    def encode(self, features: Rows) -> np.ndarray:
        """Return numbers, with each category's position, or -1 for an unknown one."""
        features.refuse_text(self._numeric)
        values = (
            features.floats.copy() if "O" in features.dtypes else features.numbers()
        )
        if self.gaps:
            values[self._are_missing(features)] = np.nan
        if self.own_codes:
            codes_of_all = features.given_to(self.own_codes)
            values[:, list(self.categories)] = codes_of_all[:, : len(self.categories)]
            return values
        given = Rows(np.trunc(values)) if self.truncates_codes else features
        for j, known in self.categories.items():
            codes: dict[Any, float] = {value: i for i, value in enumerate(known)}
            codes[None] = np.nan
            values[:, j] = [codes.get(value, -1) for value in given.column(j)]
        return values

    def goes_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Say which way an encoded value goes at each of these nodes."""
        # An infinite limit parts missing values from all values, infinite ones too.
        limits = self.nodes.limit[nodes]
        is_left, is_missing = (values < limits) | (limits == np.inf), np.isnan(values)
        ends, masks = self._subsets
        if len(masks):
            at = np.flatnonzero((ends[nodes, 1] > 0) & ~is_missing)
            (start, stop), codes = ends[nodes[at]].T, values[at].astype(int)
            is_left[at] = masks[np.where(codes < 0, stop - 1, start + codes)]
        return np.where(is_missing, self.nodes.gap_goes_left[nodes], is_left)

    def totals(self, row: np.ndarray) -> np.ndarray:
        """Return the sum of the leaves that one encoded row reaches."""
        return self.nodes.values[self.leaves(row[None])[0]].sum(axis=0)

    def leaves(self, rows: np.ndarray) -> np.ndarray:
        """Return the leaf that each encoded row reaches in each tree."""
        (feature, _, left, right, *_), n_trees = self.nodes, len(self.roots)
        nodes = np.tile(self.roots, len(rows))
        at = np.arange(len(nodes))
        while len(at := at[left[nodes[at]] >= 0]):
            splits = nodes[at]
            is_left = self.goes_left(splits, rows[at // n_trees, feature[splits]])
            nodes[at] = np.where(is_left, left[splits], right[splits])
        return nodes.reshape(len(rows), n_trees)

    def own_totals(self, features: Rows) -> np.ndarray:
        """Return the model's own sums, with a column for each class."""
        scores = np.array(features.given_to(self.real), np.float64)
        scores = scores * (len(self.trees) if self.link == "vote" else 1)
        is_margin = scores.size == len(scores) and self.link != "vote"
        return np.c_[0 * scores, scores] if is_margin else scores

    def _are_missing(self, features: Rows) -> np.ndarray:
        """Mark the numbers that stand for missing values, where the nodes do not say so."""
        values, is_missing = features.floats, np.zeros(features.data.shape, bool)
        for gap in self.gaps:
            is_inside = (gap[0] <= values) & (values < gap[1])
            if gap == _UNSTORED:
                is_inside[features.data.tocoo().coords] = False
            is_missing |= is_inside
        is_missing[:, [*self.categories, *self.unfolded]] = False
        return is_missing

    @cached_property
    def _numeric(self) -> np.ndarray:
        """The features that are split as numbers."""
        used = self.nodes.feature[self.nodes.left >= 0]
        return np.setdiff1d(used, list(self.categories))

    @cached_property
    def _subsets(self) -> tuple[np.ndarray, np.ndarray]:
        ends, masks, count = np.zeros((len(self.nodes.left), 2), int), [], 0
        for root, tree in zip(self.roots, self.trees, strict=True):
            for node, mask in tree.subsets.items():
                ends[root + node] = count, (count := count + len(mask))
                masks.append(mask)
        return ends, np.concatenate([np.zeros(0, bool), *masks])


def for_class(values: Any, index: int, n_outputs: int) -> np.ndarray:
    """Give a tree's values to one class; a lone output is for the second of two."""
    return np.outer(values, np.arange(max(n_outputs, 2)) == index + (n_outputs == 1))


def for_classes(values: Any) -> np.ndarray:
    """Lay out the last axis likewise: a value for each class, or a lone one."""
    values = np.asarray(values, np.float64)
    return values if values.shape[-1] > 1 else values * [0, 1]
