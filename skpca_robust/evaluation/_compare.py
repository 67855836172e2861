"""Score several models on the same rows."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ..data._params import draw_seed
from ..data._rows import Rows
from ..data._weights import check_sample_weight
from ..graph._claim import UnsupportedModelError
from ..threat._threat import Threat
from ._comparison_result import ComparisonResult
from ._metrics import check_weights
from ._result import RobustnessResult
from ._scorer import RobustnessScorer
from ._worst_case import check_not_regressor, checked_y, output_metric

# Errors that can be raised again with another message.
_PLAIN_ERRORS = (
    *(NotFittedError, UnsupportedModelError),
    *(ValueError, TypeError, ImportError, UserWarning),
)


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
        Their true labels, or a regressor's targets.
    threat : Threat
        What the attacker may do.
    metric : str, default="accuracy"
        What to compute, under attack: any of :class:`RobustnessScorer`'s. With "recall",
        the table gives each model's false-positive rate.
    pos_label : label or None, default=None
        The positive class, as for :class:`RobustnessScorer`.
    certify : bool or int, default=False
        Whether to count only what is proved, or at what effort.
    attack : str, MarginAttack, Foolbox attack, function or dict, default="auto"
        The scorer's attack, or ``{name: attack}``. A model left out gets "auto".
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    **scorer_params : dict
        Other parameters of :class:`RobustnessScorer`, such as `max_fpr` or `max_samples`.
        Whatever `random_state` is, all models get the same rows.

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
    if isinstance(models, Mapping) and len(models) < 2:
        raise ValueError(
            f"A comparison needs two models or more, got {len(models)}. To score one, "
            "use RobustnessScorer."
        )
    scorers = scorers_for(
        models,
        X,
        y,
        threat=threat,
        metric=metric,
        pos_label=pos_label,
        certify=certify,
        attack=attack,
        sample_weight=sample_weight,
        **scorer_params,
    )
    results = {}
    for name, model in models.items():
        with naming(name):
            results[name] = scorers[name].evaluate(model, X, y, sample_weight)
    return compared(results, scorers[name], y, sample_weight)


def scorers_for(
    models: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    threat: Threat,
    sample_weight: Any = None,
    attack: Any = "auto",
    **scorer_params: Any,
) -> dict[Any, RobustnessScorer]:
    """Check what the models share, and return their scorers, which take the same rows."""
    if not isinstance(models, Mapping):
        raise TypeError(
            f"models must be a dict, got a {type(models).__name__}. Name each one: "
            "{'old': old, 'new': new}."
        )
    shared = RobustnessScorer(threat=threat, **scorer_params)
    # Each model would otherwise draw rows of its own.
    if not isinstance(shared.random_state, Integral):
        shared.random_state = draw_seed(shared.random_state)
    scorers = _scorers(shared, models, attack)
    for name, model in models.items():
        with naming(name):
            check_not_regressor(shared, model)
    # Checked here, so that no model is blamed for them.
    check_sample_weight(sample_weight, len(checked_y(shared, y, Rows.of(X).data)))
    return scorers


def compared(
    results: dict[Any, RobustnessResult],
    scorer: RobustnessScorer,
    y: Any,
    sample_weight: Any,
) -> ComparisonResult:
    """Return the leads over the first of these results, which may or may not be proved."""
    first_name, first = next(iter(results.items()))
    y = checked_y(scorer, y, y)
    weights = check_weights(sample_weight, len(y), first.rows)
    at_least = _lead_at_least(scorer, y[first.rows], weights)
    lead, interval = {first_name: 0.0}, {first_name: (0.0, 0.0)}
    for name, result in [*results.items()][1:]:
        lead[name] = result.score - first.score
        interval[name] = at_least(result, first), -at_least(first, result)
    return ComparisonResult(results=results, lead=lead, lead_interval=interval)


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
        with naming(name):
            scorers[name] = replace(shared, attack=attack.get(name, "auto"))
    return scorers


def _lead_at_least(
    scorer: RobustnessScorer, y: np.ndarray, weights: np.ndarray
) -> Callable[[Any, Any], float]:
    """Return the low end of a lead: what is unknown counts against it, on both sides."""
    if scorer._counts_rows:
        shares = scorer._metric(y, weights)
        return lambda one, other: shares.lead_at_least(
            one.robust if one.certified is None else one.certified, other.robust
        )
    kept = weights > 0
    metric = output_metric(scorer, y[kept], weights[kept])

    def at_least(one: Any, other: Any) -> float:
        is_proved = one.y_score_proved is not None
        sure = one.y_score_proved if is_proved else one.y_score_adv
        return metric.lead_at_least(sure[kept], other.y_score_adv[kept], is_proved)

    return at_least


@contextmanager
def naming(name: Any) -> Iterator[None]:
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
