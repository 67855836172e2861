"""Score several models on the same rows."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

from sklearn.exceptions import NotFittedError

from ..data._intervals import Interval
from ..data._labels import check_labels
from ..data._params import draw_seed
from ..data._rows import Rows
from ..data._weights import check_sample_weight
from ..threat._threat import Threat
from ._comparison_result import ComparisonResult
from ._metrics import Metric, check_weights
from ._result import RobustnessResult
from ._scorer import RobustnessScorer

# Errors that can be raised again with another message.
_PLAIN_ERRORS = (NotFittedError, ValueError, TypeError, ImportError, UserWarning)


def compare_robustness(
    models: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    threat: Threat,
    metric: str = "accuracy",
    pos_label: Any = None,
    certify: bool | int = False,
    attack: Any = "auto",
    sample_weight: Any = None,
    **scorer_params: Any,
) -> ComparisonResult:
    """Score fitted models on the same rows, and say how far each leads the first.

    A model that is harder to attack need not be more robust. So unless both scores
    are exact, use `certify`: the interval then holds whatever the attack missed.

    Parameters
    ----------
    models : dict
        Two or more fitted models by name, as :class:`RobustnessScorer` takes them.
        The first is the one to beat.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
        Rows that no model was fitted or chosen on, as each one's `predict` takes them.
    y : array-like of shape (n_samples,)
        Their true labels.
    threat : Threat
        What the attacker may do.
    metric : {"accuracy", "balanced_accuracy", "recall"}, default="accuracy"
        What to compute, under attack.
    pos_label : label or None, default=None
        The class whose recall is meant, as for :class:`RobustnessScorer`.
    certify : bool or int, default=False
        Whether to count only the rows that are proved robust, or at what effort.
    attack : str, MarginAttack, Foolbox attack, function or dict, default="auto"
        The scorer's attack, or ``{name: attack}``. A model left out gets "auto".
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    **scorer_params : dict
        Other parameters of :class:`RobustnessScorer`, such as `max_samples`. Whatever
        `random_state` is, all models get the same rows.

    Returns
    -------
    ComparisonResult
        Each model's result and lead, with a paired interval. It prints as a table.

    See Also
    --------
    ComparisonDisplay : Draws it.
    RobustnessScorer : Scores one model.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import Threat, compare_robustness
    >>> y = np.arange(400) % 2
    >>> X = y[:, None] * [0.3, 3] + np.random.RandomState(0).randn(400, 2) * [0.1, 1]
    >>> models = {
    ...     "old": LogisticRegression(C=1000).fit(X[:200], y[:200]),
    ...     "new": LogisticRegression(C=0.1).fit(X[:200], y[:200]),
    ... }
    >>> threat = Threat(eps=0.2, bounds=None)
    >>> compare_robustness(models, X[200:], y[200:], threat=threat)
    Accuracy on 200 rows. Leads are in points, over 'old'.
    model  clean  under attack   lead           95% interval
    old    99.0%  75.5% (exact)
    new    91.5%  88.0% (exact)  +12.5 (exact)  +6.9 to +18.4
    """
    if not isinstance(models, Mapping):
        raise TypeError(
            f"models must be a dict, got a {type(models).__name__}. Name each one: "
            "{'old': old, 'new': new}."
        )
    if len(models) < 2:
        raise ValueError(
            f"A comparison needs two models or more, got {len(models)}. To score one, "
            "use RobustnessScorer."
        )
    shared = RobustnessScorer(
        threat=threat,
        metric=metric,
        pos_label=pos_label,
        certify=certify,
        **scorer_params,
    )
    # Each model would otherwise draw rows of its own.
    if not isinstance(shared.random_state, Integral):
        shared.random_state = draw_seed(shared.random_state)
    scorers = _scorers(shared, models, attack)
    # Checked here, so that no model is blamed for them.
    labels = check_labels(y, Rows.of(X).data)
    check_sample_weight(sample_weight, len(labels))

    results = {}
    for name, model in models.items():
        with _naming(name):
            results[name] = scorers[name].evaluate(model, X, y, sample_weight)
    first = next(iter(results.values()))
    weights = check_weights(sample_weight, len(labels), first.rows)
    scored = shared._metric(labels[first.rows], weights)
    return ComparisonResult(
        results=results,
        lead={name: result.score - first.score for name, result in results.items()},
        lead_interval={
            name: _lead_interval(scored, result, first)
            for name, result in results.items()
        },
    )


def _scorers(
    shared: RobustnessScorer, models: Mapping[Any, Any], attack: Any
) -> dict[Any, RobustnessScorer]:
    """Return each model's scorer, so that a bad attack is refused before any is run."""
    if not isinstance(attack, Mapping):
        return dict.fromkeys(models, replace(shared, attack=attack))
    if unknown := [name for name in attack if name not in models]:
        raise ValueError(
            f"attack names {unknown}, which are not in models. Use some of {[*models]}."
        )
    scorers = {}
    for name in models:
        with _naming(name):
            scorers[name] = replace(shared, attack=attack.get(name, "auto"))
    return scorers


def _lead_interval(
    metric: Metric, result: RobustnessResult, first: RobustnessResult
) -> Interval:
    if result is first:
        return 0.0, 0.0

    def at_least(one: RobustnessResult, other: RobustnessResult) -> float:
        # An unknown row counts against the one, and for the other.
        sure = one.robust if one.certified is None else one.certified
        return metric.lead_at_least(sure, other.robust)

    return at_least(result, first), -at_least(first, result)


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    """Put a model's name on the errors and warnings that are raised inside."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except _PLAIN_ERRORS as error:
        kind = next(kind for kind in _PLAIN_ERRORS if isinstance(error, kind))
        raise kind(f"Model {name!r}: {error}") from error
    except Exception as error:
        error.add_note(f"Model {name!r} was being scored.")
        raise
    finally:
        for each in caught:
            warnings.warn(
                f"Model {name!r}: {each.message}", each.category, stacklevel=4
            )
