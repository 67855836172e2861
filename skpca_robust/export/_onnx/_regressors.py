"""Write a regressor: its margin, and then its link."""

from collections.abc import Callable

from ...convert._outputs import Forest, Served
from ...convert._scores import Scores
from ...data._rows import Rows
from ._classifiers import write_layers
from ._functions import expit
from ._ops import naming, write_ops
from ._trees import as_read, write_trees
from ._writer import Columns, Writer

_LINKS: dict[str, Callable[[Writer, str], str]] = {
    "identity": lambda g, x: x,
    "exp": lambda g, x: g("Exp", x),
    "logistic": expit,
}


def write_regressor(
    g: Writer, model: Served, columns: Columns, given: Rows | None
) -> str:
    """Return its prediction, as a matrix of one column."""
    columns, given = write_ops(g, model.steps, columns, given)
    with naming(model.last):
        if isinstance(model.head, Forest):
            forest = as_read(model.head.trees, model.last, len(columns), given)
            sums = write_trees(g, forest, columns, given)
            return _LINKS[forest.link](g, g("Mul", sums, float(forest.scale)))
        assert isinstance(model.head, Scores)
        scores, _ = write_layers(g, model, columns)
        return _LINKS[model.head.link](g, g.pick(scores, 1))
