"""Draw the steps in front of a last one, in nested containers."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

import skpca_robust as sr

from . import formulas
from .containers import FRAMES, Table, as_numbers
from .steps import Palette, Watcher

MAX_DEPTH = 2
# Some solvers never return on larger features.
MAX_FEATURE = 1e18
WEIGHTS = [2.0, -1.0, 0.0, 3, 100, 1e-6]


def pipeline_of(steps, kind=Pipeline):
    return kind([(f"s{i}", step) for i, step in enumerate(steps)])


def draw_pipeline(draw, steps):
    return pipeline_of(steps, draw.pick("pipeline", [Pipeline, sr.Pipeline]))


@dataclass
class Builder:
    """Tries each step as it is drawn, and leaves it out if it fails on the rows.

    Otherwise most pipelines would be discarded for one step that does not suit.
    """

    palette: Palette
    table: Table
    y: np.ndarray | None
    prefitted_share: float = 0.0
    imputed_share: float = 1.0  # of the tables with gaps
    makes_frames: bool = True
    notes: list[str] = field(default_factory=list)
    markers: list[float] = field(default_factory=list)  # what imputers take for missing
    encoded: set[str] = field(default_factory=set)  # the roles that an encoder reads
    # By scope: each ColumnTransformer's share of stored entries, if that is asked for,
    # and a sparse_threshold to use in place of the drawn one.
    densities: dict[str, float] | None = None
    thresholds: dict[str, float] = field(default_factory=dict)

    def front(self, draw):
        """Return steps that are ready for `fit`."""
        table = self.table
        if not table.having("text", "code"):
            return self._numbers(draw, table.build(), table.columns, 0, table.has_gaps)
        steps, joint = [], self._by_role(draw)
        if self.densities is not None and draw.chance("nested roles", 0.2):
            whole = [("all", joint, range(len(table.columns)))]
            joint = self._column_transformer(draw.within("outer"), table.build(), whole)
        X = self._add(draw, "by role", steps, table.build(), joint)
        if not steps:
            self.encoded.clear()
        elif table.having("number") and self._has_formulas(draw.within("first")):
            first = formulas.draw_replacements(draw.within("first"), table)
            with suppress(Exception):
                both = pipeline_of([clone(first), clone(joint)])
                result = both.fit_transform(table.build(), self.y)
                if _is_usable(result, may_have_gaps=self._takes_gaps):
                    X, steps = result, [first, *steps]
        return steps + self._numbers(draw.within("after"), X, (), MAX_DEPTH, False)

    def _numbers(self, draw, X, columns, depth, has_gaps):
        palette, steps = self.palette, []
        places = [
            ("early", palette.elementwise, 0.1 if has_gaps else 0.25),
            ("imputer", palette.imputers, self.imputed_share * has_gaps),
            ("elementwise", palette.elementwise, 0.5 if columns else 0.15),
            ("container", None, [0.4, 0.1, 0][depth]),
            ("mixing", palette.mixing, 0.25 if depth else 0.4),
            ("late", palette.elementwise[:4], 0.1),
        ]
        for place, recipes, share in places:
            if place in ("early", "container", "late"):
                X = self._formulas(draw.within(f"{place} formulas"), steps, X)
            if not share or not draw.chance(f"{place}/used", share):
                continue
            if recipes:
                step = self._step(draw.within(place), recipes, columns, X)
            else:
                step = self._container(draw.within(place), X, depth + 1)
            X = self._add(draw, place, steps, X, step)
        return steps

    @property
    def _takes_gaps(self):
        return self.table.has_gaps or self.imputed_share < 1

    def _has_formulas(self, draw):
        return self.palette.is_varied and draw.chance("used", formulas.SHARE)

    def _formulas(self, draw, steps, X):
        if not self._has_formulas(draw):
            return X
        try:
            step = formulas.draw_formulas(draw, X)
        except (TypeError, ValueError):
            return X
        if draw.chance("filled", 0.6 * self.imputed_share):
            step = pipeline_of([step, formulas.FILL.make(draw.within("fill"))])
        return self._add(draw, "step", steps, X, step)

    def _step(self, draw, recipes, columns, X):
        recipe = draw.pick("kind", recipes)
        if self.palette.is_varied:
            # A setting's value may be a model, which these rows need not suit.
            with suppress(ValueError, TypeError):
                return recipe.make_varied(
                    draw, self.table, columns, lambda: (X, self.y)
                )
        return recipe.make(draw, self.table, columns)

    def _add(self, draw, place, steps, X, step):
        """Append the step if it works on `X`, and return what comes out."""
        draw = draw.within(place)
        output = draw.pick("output", [*[None] * 12, "pandas", "pandas", "polars"])
        output = self.makes_frames and output
        try:
            if output:
                step.set_output(transform=output)
            fitted = copy.deepcopy(step)
            result = fitted.fit_transform(copy.deepcopy(X), self.y)
            if not _is_usable(result, may_have_gaps=self._takes_gaps):
                return X
        except Exception:
            return X
        if hasattr(step, "missing_values"):
            self.markers.append(step.missing_values)
        if output:
            self.notes.append(f"{type(step).__name__}.set_output(transform={output!r})")
        if draw.chance("frozen", 0.1):
            step = FrozenEstimator(fitted)
        elif self.prefitted_share and draw.chance("prefitted", self.prefitted_share):
            self.notes.append(f"{type(step).__name__} was fitted beforehand")
            step = fitted
        steps.append(step)
        return result

    def _container(self, draw, X, depth):
        def branch(name, rows):
            steps = self._numbers(
                draw.within(name), rows, self.table.columns[:1], depth, False
            )
            return _joined(draw.within(name), steps)

        if draw.chance("union", 0.4):
            parts = [(name, branch(name, X)) for name in ("a", "b")]
            parts += [("c", "drop")] * draw.chance("dropped", 0.2)
            return FeatureUnion(parts, transformer_weights=_weights(draw, parts))
        width = X.shape[1]
        cut = draw.pick("cut", range(1, width + 1)[:8])
        second = [range(cut, width), range(width)[::-1], range(width - 1, width), []]
        spans = {"a": range(cut), "b": draw.pick("second", second)}
        parts = [
            (name, branch(name, _take(X, span)) if span else "passthrough", span)
            for name, span in spans.items()
        ]
        return self._column_transformer(draw, X, parts)

    def _by_role(self, draw):
        table, X, parts = self.table, self.table.build(), []
        for role in ("text", "code"):
            if not (span := table.having(role)):
                continue
            own, steps = draw.within(role), []
            columns, rows = [table.columns[j] for j in span], _take(X, span)
            if own.chance("imputer/used", 0.6 if table.has_gaps else 0.1):
                imputer = self._step(
                    own.within("imputer"), self.palette.imputers, columns, rows
                )
                # A mean would be a category that the oracle does not know.
                if getattr(imputer, "strategy", "") in ("most_frequent", "constant"):
                    rows = self._add(own, "imputer", steps, rows, imputer)
            for attempt in ("encoder", "spare encoder"):
                encoder = self._step(
                    own.within(attempt), self.palette.encoders, columns, rows
                )
                before, rows = rows, self._add(own, attempt, steps, rows, encoder)
                if rows is not before:
                    self.encoded.add(role)
                    break
            steps += self._numbers(own.within("after"), rows, (), MAX_DEPTH, False)
            parts.append((role, _joined(own, steps), span))
        if span := table.having("number", "one-hot"):
            own, columns = draw.within("numbers"), [table.columns[j] for j in span]
            steps = self._numbers(own, _take(X, span), columns, 1, table.has_gaps)
            parts.append(("numbers", _joined(own, steps), span))
        return self._column_transformer(draw.within("by role"), X, parts)

    def _column_transformer(self, draw, X, parts):
        remainder = draw.pick("remainder", ["drop", "passthrough"])
        if self.densities is not None and draw.chance("watcher", 0.05):
            parts = [("watcher", Watcher(), range(X.shape[1])), *parts]
        if len(parts) > 1 and draw.chance("last as remainder", 0.25):
            *parts, (_, remainder, _) = parts
        threshold = draw.pick("sparse_threshold", [0.3, 0.0, 1.0, 0.7])
        transformer = ColumnTransformer(
            [
                (name, step, _spell(draw.within(name), X, span))
                for name, step, span in parts
            ],
            remainder=remainder,
            sparse_threshold=threshold and self.thresholds.get(draw.scope, threshold),
            transformer_weights=_weights(draw, [*parts, ("remainder",)]),
            verbose_feature_names_out=not draw.chance("short names", 0.1),
        )
        if self.densities is not None and threshold:
            with suppress(Exception):
                self.densities[draw.scope] = _density(transformer, X)
        return transformer


def _density(transformer, X):
    """Return the figure that a ColumnTransformer holds against `sparse_threshold`."""
    blocks = [
        step.transform(_safe_indexing(copy.deepcopy(X), columns, axis=1))
        for _, step, columns in clone(transformer).fit(copy.deepcopy(X)).transformers_
        if step != "drop" and (isinstance(columns, slice) or len(columns))
    ]
    sizes = [np.prod(block.shape) for block in blocks]
    stored = [getattr(b, "nnz", size) for b, size in zip(blocks, sizes, strict=True)]
    return float(sum(stored) / sum(sizes))


def _is_usable(X, may_have_gaps):
    try:
        values = as_numbers(X)
    except (TypeError, ValueError):
        return True
    if may_have_gaps:
        values = values[~np.isnan(values)]
    return values.size > 0 and bool((np.abs(values) < MAX_FEATURE).all())


def _joined(draw, steps):
    if not steps:
        return "passthrough"
    if draw.chance("passthrough inside", 0.1):
        steps = ["passthrough", *steps]
    return steps[0] if len(steps) == 1 else pipeline_of(steps)


def _weights(draw, parts):
    if not draw.chance("weighted", 0.3):
        return None
    return {name: draw.pick(f"weights/{name}", WEIGHTS) for name, *_ in parts}


def _take(X, span):
    if isinstance(X, FRAMES["pyarrow"]):
        return X.select(list(span))
    X = X.tocsr() if sparse.issparse(X) else X
    return getattr(X, "iloc", X)[:, list(span)]


def _spell(draw, X, span):
    """Select the same columns in one of the ways that a ColumnTransformer takes."""
    span, width = list(span), X.shape[1]
    way = draw.pick("selector", ["positions", "names", "slice", "mask", "negative"])
    names = list(getattr(X, "column_names", getattr(X, "columns", ())))
    if way == "names" and names:
        return [names[j] for j in span]
    if way == "slice" and span and span == list(range(span[0], span[-1] + 1)):
        return slice(span[0], span[-1] + 1)
    if way == "mask" and span == sorted(span):
        return [j in span for j in range(width)]
    return [j - width for j in span] if way == "negative" else span
