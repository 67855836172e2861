"""Engineered columns, from formulas that every other part of the library can follow."""

import re
from collections.abc import Mapping
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import validate_data

from ..data._formulas import Formula, parse
from ..data._frames import is_frame, unbatched
from ..data._rows import Rows
from ..data._saving import saved_by_name


@saved_by_name
class DerivedColumns(TransformerMixin, BaseEstimator):
    """Add or replace columns by formulas, such as ``"Amount / Price"``.

    Attacks, proofs, adversarial training, the guard and `to_onnx` all follow the formulas.
    It learns nothing from the rows, so it costs no privacy.

    A data frame stays the same kind of frame, and its other columns are untouched. An
    array of numbers becomes float64. See :doc:`/derived_columns`.

    Parameters
    ----------
    formulas : dict
        ``{name: formula}``, computed in order and in float64. A new name adds a column at
        the end, and a column's own name replaces it. A formula may use an earlier one.

        A formula has numbers, columns, ``+ - * /``, ``**`` with a constant exponent,
        ``abs``, ``min``, ``max``, ``log``, ``log1p``, ``sqrt`` and ``exp``. Put a name in
        backticks if it is not one word. By position, the columns are ``x0``, ``x1`` and so
        on. A missing value gives a missing value, and so does any operation whose result
        is not finite, such as a division by 0.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    Threat : Says how the raw columns may move. The derived ones follow.

    Examples
    --------
    >>> import pandas as pd
    >>> from skpca_robust import DerivedColumns
    >>> X = pd.DataFrame({"Amount": [800, 500], "Price": [1000, 0], "Job": ["a", "b"]})
    >>> DerivedColumns({"Financed": "Amount / Price"}).fit_transform(X)
       Amount  Price Job  Financed
    0     800   1000   a       0.8
    1     500      0   b       NaN
    """

    def __init__(self, formulas: Mapping[str, str]) -> None:
        self.formulas = formulas

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the formulas against the names of the columns. No value is read.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        validate_data(self, _table(X).data, skip_check_array=True)
        self._parsed()
        return self

    def transform(self, X: Any) -> Any:
        """Compute the formulas on each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows with the columns of `fit`.

        Returns
        -------
        {ndarray, sparse matrix, data frame} of shape (n_samples, n_features_out)
            The rows with the derived columns.
        """
        table = _table(X)
        if not hasattr(self, "n_features_in_"):
            return type(self)(self.formulas).fit(X).transform(X)
        validate_data(self, table.data, reset=False, skip_check_array=True)
        formulas, outputs = self._parsed()
        read = sorted({j for f in formulas for j in f.columns() if j < table.width})
        for j in table.text(read):
            raise ValueError(
                f"A formula reads column {self._names()[j]!r}, which holds no numbers. "
                "Convert it first: a date, say, to a count of days."
            )
        values = dict(zip(read, table.numbers(read).T, strict=True))
        results = np.empty((len(formulas), len(table)))
        for index, formula in enumerate(formulas):
            results[index] = formula.evaluate(values)
            values[table.width + index] = results[index]
        if table.is_frame:
            new = {name: values[j] for name, j in outputs.items() if j >= table.width}
            return _with_columns(table.data, self._names(), new)
        if sparse.issparse(table.data):
            both = sparse.hstack([table.data, type(table.data)(results.T)], "csr")
            return both[:, [*outputs.values()]]
        return np.hstack([table.data, results.T])[:, [*outputs.values()]]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the inputs, and then the new ones.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            The names of the inputs, if `fit` saw none.

        Returns
        -------
        ndarray of str
            One name for each output.
        """
        given = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array([*given, *[*self._parsed()[1]][len(given) :]], dtype=object)

    def _names(self) -> list[str]:
        unnamed = (f"x{j}" for j in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", unnamed))

    def _parsed(self) -> tuple[list[Formula], dict[str, int]]:
        """Return the trees, and each output's place among the inputs and their results."""
        if not isinstance(self.formulas, Mapping) or not all(
            isinstance(name, str) for name in self.formulas
        ):
            raise ValueError(
                "formulas must be a dict from names to formulas, such as "
                f"{{'Financed': 'Amount / Price'}}; got {self.formulas!r:.80}."
            )
        places = {name: j for j, name in enumerate(self._names())}
        # Beside names such as x1 and x2, an x0 is more likely a slip than a position.
        is_numbered = any(re.fullmatch(r"x\d+", name) for name in places)
        positions = {} if is_numbered else {f"x{j}": j for j in places.values()}
        formulas: list[Formula] = []
        for name, text in self.formulas.items():
            formulas.append(parse(text, places | positions | places))
            places[name] = self.n_features_in_ + len(formulas) - 1
        return formulas, places

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = True
        return tags


def _table(X: Any) -> Rows:
    if is_frame(X := unbatched(X)):
        return Rows(X)
    # NumPy would spell the numbers beside a word as text.
    if not (sparse.issparse(X) or hasattr(X, "__array__")):
        X = np.asarray(X, object if np.asarray(X).dtype.kind in "US" else None)
    rows = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    return Rows(rows if rows.dtype.kind in "biuf" else rows.astype(object))


def _with_columns(frame: Any, names: list[str], new: dict[str, np.ndarray]) -> Any:
    if is_pandas_dataframe(frame):
        frame = frame.set_axis(names, axis=1)
        for name in new.keys() & set(names):
            frame[name] = new.pop(name)
        import pandas as pd

        return pd.concat([frame, pd.DataFrame(new, index=frame.index)], axis=1)
    frame = nw.from_native(frame, eager_only=True)
    frame = frame.rename(dict(zip(frame.columns, names, strict=True)))
    columns = [
        nw.new_series(name, values, backend=frame.implementation).fill_nan(None)
        for name, values in new.items()
    ]
    return frame.with_columns(columns).to_native()
