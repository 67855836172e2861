"""Encode a raw table from what is declared of it, and from nothing that it holds."""

from collections.abc import Iterable, Mapping
from itertools import chain
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from ..data._frames import is_frame, unbatched
from ..data._rows import Rows
from ..data._saving import saved_by_name
from ._schema_parts import Categories, MissingFlags, Ranges


@saved_by_name
class SchemaEncoder(TransformerMixin, BaseEstimator):
    """Turn a raw table into numbers in [0, 1], from declared ranges and categories.

    Nothing that it stores, warns of or raises depends on the values in the rows, so it
    costs no privacy. A pipeline with it can be attacked, proved and exported.

    The output is dense float64. First come the ranges, each clipped and scaled to
    [0, 1], with 0 for a missing value. Then comes a missing indicator for each column. Last
    come the categories, one-hot, with no 1 for a missing value or for a value that is not
    listed. In a range, text that is no number counts as a missing value.

    Parameters
    ----------
    schema : dict
        ``{column: (low, high)}`` for numbers, as a tuple, and ``{column: [categories]}``
        for categories, as a list or a set. Two numbers other than 0 and 1 must be a set.
        Take them from public knowledge, and not from the rows.
        A column is a name or a position. Columns that are left out are dropped.

    Attributes
    ----------
    ranges_ : dict
        ``{position: (low, high)}``.
    levels_ : dict
        ``{position: [categories]}``.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    DPPCA : Takes this output without bounds.
    privacy_report : Calls this step independent.

    Examples
    --------
    >>> from skpca_robust import SchemaEncoder
    >>> rows = [[50, "rent"], [None, "owner"], [999, "boat"]]
    >>> encoder = SchemaEncoder({0: (0, 200), 1: ["owner", "rent"]}).fit(rows)
    >>> encoder.get_feature_names_out().tolist()
    ['x0', 'x0 is missing', 'x1 is missing', 'x1=owner', 'x1=rent']
    >>> encoder.transform(rows)
    array([[0.25, 0.  , 0.  , 0.  , 1.  ],
           [0.  , 1.  , 0.  , 1.  , 0.  ],
           [1.  , 0.  , 0.  , 0.  , 0.  ]])
    """

    def __init__(self, schema: Mapping[Any, Any]) -> None:
        self.schema = schema

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the schema against the names of the columns. No value is read.

        Parameters
        ----------
        X : {array-like, data frame} of shape (n_samples, n_features)
            The raw rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted encoder.
        """
        if not (isinstance(self.schema, Mapping) and self.schema):
            raise ValueError(
                "schema must be a dict of {column: (low, high) or [categories]}, with at "
                f"least one column; got {self.schema!r}."
            )
        table = _table(X)
        ranges: dict[int, tuple[float, float]] = {}
        levels: dict[int, list[Any]] = {}
        for key, declared in self.schema.items():
            position = table.columns.position(key, "schema")
            if position in ranges or position in levels:
                raise ValueError(f"schema names column {key!r} twice. Keep one entry.")
            if isinstance(declared, tuple):
                ranges[position] = _checked_range(key, declared)
            else:
                levels[position] = _checked_categories(key, declared)
        validate_data(self, table.data, skip_check_array=True)
        self.ranges_, self.levels_ = ranges, levels
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Encode each row by itself.

        Parameters
        ----------
        X : {array-like, data frame} of shape (n_samples, n_features)
            Raw rows, with the columns of `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            Numbers in [0, 1].
        """
        check_is_fitted(self)
        table = _table(X)
        validate_data(self, table.data, reset=False, skip_check_array=True)
        branches = self._branches()
        return np.hstack(
            [part.transform(table.select(at).data) for _, part, at in branches]
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the outputs, as "Income", "Income is missing" and "Job=fixed".

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            The names of the inputs, if `fit` saw none.

        Returns
        -------
        ndarray of str
            One name for each output.
        """
        check_is_fitted(self)
        given = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = [str(given[j]) for j in self.ranges_]
        names += [f"{given[j]} is missing" for j in (*self.ranges_, *self.levels_)]
        names += [
            f"{given[j]}={v}" for j, listed in self.levels_.items() for v in listed
        ]
        return np.array(names, dtype=object)

    def _branches(self) -> list[tuple[str, Any, list[int]]]:
        numbers, words = list(self.ranges_), list(self.levels_)
        ends = np.array(list(self.ranges_.values())).reshape(-1, 2).T
        listed = [np.fromiter(values, object) for values in self.levels_.values()]
        branches = [
            ("ranges", Ranges(*ends), numbers),
            (
                "gaps",
                MissingFlags(len(numbers), len(numbers + words), [*chain(*listed)]),
                numbers + words,
            ),
            ("categories", Categories(listed), words),
        ]
        return [branch for branch in branches if branch[-1]]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _table(X: Any) -> Rows:
    if is_frame(X := unbatched(X)):
        return Rows(X)
    # NumPy would pick a list's dtype from its values, and spell its missing values as text.
    X = (
        X
        if sparse.issparse(X) or hasattr(X, "__array__")
        else np.array(X, dtype=object)
    )
    return Rows(check_array(X, dtype=None, ensure_all_finite=False))


def _checked_range(key: Any, ends: tuple[Any, ...]) -> tuple[float, float]:
    if len(ends) == 2 and all(isinstance(end, Real) for end in ends):
        low, high = map(float, ends)
        if 0 < high - low < np.inf:
            return low, high
    raise ValueError(
        f"schema has {ends!r} for column {key!r}. A tuple is a range: two finite numbers, "
        "the lower first. Give categories as a list."
    )


def _checked_categories(key: Any, declared: Any) -> list[Any]:
    is_surely_categories = isinstance(declared, set | frozenset | range)
    if isinstance(declared, str) or not isinstance(declared, Iterable):
        declared = []
    elif isinstance(declared, set | frozenset):
        declared = sorted(declared, key=str)
    values = [v.item() if isinstance(v, np.generic) else v for v in declared]
    kept = {v for v in values if isinstance(v, str | Real) and v == v}
    if not values or len(kept) < len(values):
        raise ValueError(
            f"schema needs (low, high) for column {key!r}, or a list of distinct words or "
            "numbers. Leave missing values out of it: they get a mark of their own."
        )
    is_pair = len(values) == 2 and all(isinstance(value, Real) for value in values)
    if is_pair and {*values} != {0, 1} and not is_surely_categories:
        low, high = sorted(values)
        raise ValueError(
            f"schema has {values} for column {key!r}, which could be a range or two "
            f"categories. Write ({low}, {high}) for the range, or {{{low}, {high}}} for "
            "the categories."
        )
    return values
