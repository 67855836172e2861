"""Put a graph under a threat, as the family of model that it is."""

from ._claim import UnsupportedModelError
from ._graph import Graph
from ._network_model import NetworkModel
from ._ops import Opaque
from ._predictor import Predictor, Setting
from ._tree_model import TreeModel
from ._trees import Trees


def bind(graph: Graph, setting: Setting, may_search: bool) -> Predictor:
    """Return the most that is known of the model.

    If no move can be followed through it, it is searched, or else refused.
    """
    found = _followed(graph, setting)
    if not isinstance(found, Opaque):
        return _enumerated(graph, setting) or found
    if not (may_search or graph.searches_unasked):
        advice = " To score it as it is, use attack='search'." * found.is_enumerable
        raise UnsupportedModelError(found.reason + advice)
    return Predictor.searched(graph, setting, found)


def _enumerated(graph: Graph, setting: Setting) -> Predictor | None:
    """Return a model with plateaus whose every move can be tried, which is exact."""
    if not (graph.has_plateaus and setting.threat.is_integer.all()):
        return None
    model = Predictor.searched(graph, setting, graph.opaque[0])
    return model if model.is_enumerable else None


def _followed(graph: Graph, setting: Setting) -> Predictor | Opaque:
    """Return the model, or the first of the ops that block a move."""
    for op in graph.opaque:
        if not (op.has_gradient or op.is_unlisted):
            return op
    steps = setting.follow(graph)
    if steps.blocking and steps.blocking.is_enumerable:
        return steps.blocking
    has_trees = any(isinstance(op, Trees) for op in graph.classifier)
    found = (TreeModel if has_trees else NetworkModel).of(graph, setting, steps)
    # An opaque classifier may hold the encoder that a categorical column lacks.
    return found if isinstance(found, Opaque) else steps.blocking or found
