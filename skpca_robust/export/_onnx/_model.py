"""Write a whole model, from the graph's inputs to its outputs."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from ...convert._outputs import NUMBER, PROBABILITIES, SCORES, serve
from ...convert._steps import convert_steps
from ...data._frames import names as names_of
from ...data._rows import Rows
from ._classifiers import Task, write_classifier
from ._ops import naming, write_ops
from ._regressors import write_regressor
from ._writer import ML, Column, Columns, Writer, columns_of


class Port(NamedTuple):
    """An input or an output. `kind` is NumPy's letter, "O" for text, or "z" for dicts.

    A `width` of 0 is a vector, and None is not known.
    """

    name: str
    kind: str
    width: int | None


class Model:
    """A fitted model or transformer. `method` is what it gives besides any label."""

    def __init__(self, estimator: Any) -> None:
        self.parts, self.served = serve(estimator)
        self.labels = self._labels()
        transforms = self.labels is None and not self._is_regressor
        self.method = (
            "transform" if transforms else next(iter(self.served.methods), None)
        )

    @property
    def _is_regressor(self) -> bool:
        return bool(self.served.head) and NUMBER in self.served.methods

    def outputs(self, inputs: Sequence[Port], zipmap: bool) -> list[Port]:
        """Return the outputs, under the names that skl2onnx gives to any model's."""
        number = "f" if {port.kind for port in inputs} - {"O"} == {"f"} else "d"
        if self.labels is None:
            return [Port("variable", number, 1 if self._is_regressor else None)]
        label, count = "O" if self.labels.dtype == object else "q", len(self.labels)
        if self.method == PROBABILITIES and zipmap:
            return [Port("output_label", label, 0), Port("output_probability", "z", 0)]
        second = {
            PROBABILITIES: [Port("probabilities", number, count)],
            SCORES: [Port("scores", number, count * (count > 2))],
        }
        return [Port("label", label, 0), *second.get(self.method or "", [])]

    def write(
        self,
        g: Writer,
        inputs: dict[str, Port],
        outputs: Sequence[Port],
        given: Rows | None = None,
    ) -> list[Port]:
        """Write nodes from `inputs`, by tensor, and return `outputs` with their widths."""
        columns, given = self._in_order_of_fit(inputs, given)
        if self._is_regressor:
            results = [write_regressor(g, self.served, columns, given)]
        elif self.labels is None:
            ops = [*self.served.steps, *convert_steps([self.served.last])]
            columns, _ = write_ops(g, ops, columns, given)
            with naming(self.served.last):
                results = [g.matrix(columns)]
            outputs = [outputs[0]._replace(width=len(columns))]
        else:
            answers = write_classifier(
                g, self.served, Task(columns, given, self.labels)
            )
            results = [answers.label, answers.outputs.get(self.method or "", "")]
        for result, port in zip(results, outputs, strict=False):
            self._give(g, result, port)
        g.prune([port.name for port in outputs])
        return list(outputs)

    def _give(self, g: Writer, result: str, port: Port) -> None:
        if port.kind == "z":
            assert self.labels is not None
            kind = "strings" if self.labels.dtype == object else "int64s"
            keys: Any = {f"classlabels_{kind}": self.labels.tolist()}
            # ONNX has these in float32 alone.
            g("ZipMap", g.cast(result, "f"), domain=ML, **keys)
        elif port.kind in "fd":
            g.cast(result if port.width else g("Reshape", result, [-1]), port.kind)
        else:
            g("Identity", result)
        g.nodes[-1].output[0] = port.name

    def _labels(self) -> np.ndarray | None:
        """Return a classifier's labels as ONNX holds them, or else None."""
        last, model = self.served.last, self.served.last.estimator
        if self._is_regressor or (
            hasattr(model, "transform") and not is_classifier(model)
        ):
            return None
        if not (
            hasattr(model, "classes_") and (self.served.head or is_classifier(model))
        ):
            raise ValueError(
                f"{last} is no classifier, regressor or transformer of scikit-learn's "
                "kind. End the pipeline in one: wrap a torch module in skorch."
            )
        labels = list(model.classes_)
        if all(isinstance(label, str) for label in labels):
            return np.array(labels, object)
        if all(isinstance(v, Real | np.bool_) and not v % 1 for v in labels):
            return np.array(labels, np.int64)
        raise ValueError(
            f"{last} has the labels {labels[:3]}, but ONNX gives one word or one "
            "integer for each row. Recode them, and refit."
        )

    def _in_order_of_fit(
        self, inputs: dict[str, Port], given: Rows | None
    ) -> tuple[Columns, Rows | None]:
        """Find the columns by name if they have one, or else in turn."""
        first = [*self.parts.steps, self.parts.last][0].estimator
        names = list(getattr(first, "feature_names_in_", ()))
        expected = getattr(first, "n_features_in_", None) or None
        columns: list[Column] = []
        for tensor, (name, kind, width) in inputs.items():
            # A stock step may not say how wide its output is.
            if not (width := width or (expected if len(inputs) == 1 else None)):
                raise ValueError(
                    f"The input {name!r} has no fixed number of columns. Give it the "
                    "shape [None, n_columns]."
                )
            columns += columns_of(tensor, width, kind, f"column {name!r}")
        places = {port.name: j for j, port in enumerate(inputs.values())}
        n_found = sum(name in places for name in names) * (len(columns) == len(inputs))
        # LightGBM changes some of the names, and goes by position.
        if n_found and not n_found < len(names) == len(columns):
            if given is not None and n_found == len(names) and names_of(given.data):
                given = given.select([places[name] for name in names])
            return [
                columns[places[n]]
                if n in places
                else Column(None, 0, 1, "d", f"column {n!r}")
                for n in names
            ], given
        if expected not in (None, len(columns)):
            raise ValueError(
                f"The inputs have {len(columns)} columns, but the model was fitted on "
                f"{expected}. Give all of them, in that order."
            )
        return columns, given
