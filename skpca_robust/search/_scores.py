"""Choose among fitted candidates by one noised sum over the rows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..attacks._margin import MarginAttack
from ..data._frames import without_categories
from ..data._params import draw_seed
from ..data._people import People
from ..data._rows import Rows
from ..evaluation._metrics import Metric
from ..evaluation._scorer import RobustnessScorer
from ..mechanisms._sums import NoisySums

_N_ATTACKED_ROWS = 500
# A class's count is taken for at least this many deviations of its noise.
_CLEAR = 3


def check_scoring(scoring: Any) -> None:
    """Refuse a score in which one row may count for more than its own share."""
    is_named = isinstance(scoring, str) and scoring in ("accuracy", "balanced_accuracy")
    if not (is_named or type(scoring) is RobustnessScorer):
        raise ValueError(
            "scoring must be 'accuracy', 'balanced_accuracy' or a RobustnessScorer, in "
            f"which one row's part is bounded; got {scoring!r}."
        )
    if not (is_named or scoring._counts_rows):
        raise ValueError(
            "The scorer's metric must count rows that pass, or one row could move it by "
            "more than the noise hides. Use 'accuracy', 'balanced_accuracy', or 'recall' "
            "without max_fpr."
        )
    if not is_named and type(scoring.attack) not in (str, MarginAttack):
        raise ValueError(
            "The scorer's attack must be a name or a MarginAttack, since any other could "
            f"keep the rows that it sees; got {scoring.attack!r}."
        )


def scored_share(scoring: Any, n_people: int) -> float:
    """Return the chance that a person is scored."""
    if isinstance(scoring, str):
        return 1.0
    return min((scoring.max_samples or _N_ATTACKED_ROWS) / n_people, 1.0)


def best_candidate(
    models: list[Any],
    scoring: Any,
    table: Rows,
    y: np.ndarray,
    people: People,
    sums: NoisySums,
    verbose: bool,
) -> int:
    """Return the position of the model whose noised score is the highest."""
    classes = np.unique(np.concatenate([model.classes_ for model in models]))
    even = np.ones(len(classes))
    if isinstance(scoring, str):
        metric = Metric.of(scoring, classes, even)
    else:
        metric = scoring._metric(classes, even)
        # A generator that each row drew from would tie them together, and count them.
        scoring = replace(scoring, random_state=draw_seed(scoring.random_state))
    rows = sums.batch(people)
    passes = np.zeros((len(rows), len(models)))
    # The bar counts models, since the size of the batch must stay hidden.
    for j, model in enumerate(
        tqdm(models, "scoring", leave=False, disable=not verbose)
    ):
        if len(rows):
            passes[:, j] = _passes(model, scoring, table.take(rows), y[rows])
    shares = people.weighted(np.ones(len(rows)), rows)
    parts = [shares * np.isin(y[rows], classes[group]) for group in metric.groups]
    return int(noised_leads(passes, parts, sums).argmax())


def noised_leads(
    passes: np.ndarray, parts: list[np.ndarray], sums: NoisySums
) -> np.ndarray:
    """Return each model's score less the mean of all, up to a factor.

    Each of the score's `parts`, such as a class, has a block of the sum, and gives each row
    its share of its person, or 0. A row is in one part at most. Its term holds its passes
    less their mean, whose squares add up to a quarter of their number at most; and, where
    parts must be weighed against each other, an entry that counts it.
    """
    n_rows, n_models = passes.shape
    count = n_models**0.5 / 4 if len(parts) > 1 else 0.0
    length = (n_models / 4 + count**2) ** 0.5
    leads = passes - passes.sum(axis=1, keepdims=True) / n_models
    terms = np.c_[leads, np.full(n_rows, count)] / length
    exact = np.concatenate([shares @ terms for shares in parts])
    blocks = sums.release(exact).reshape(len(parts), -1)
    sizes = (
        np.maximum(blocks[:, -1:], _CLEAR * sums.run.noise_multiplier) if count else 1
    )
    return (blocks[:, :-1] / sizes).mean(axis=0)


def _passes(model: Any, scoring: Any, table: Rows, y: np.ndarray) -> np.ndarray:
    if isinstance(scoring, str):
        return model.predict(table.copy()) == y
    scorer = replace(scoring, metric="accuracy", pos_label=None, verbose=0)
    # An attack on a batch shares its effort and its random draws, so one row could
    # change the verdict on others. Its warnings speak of the rows, too.
    rows = np.arange(len(y))[:, None]
    # A dtype's categories may come from other rows, and the attack would swap to them.
    table = Rows(without_categories(table.data))
    with warnings.catch_warnings(action="ignore"):
        return np.array([scorer(model, table.take(i).data, y[i]) == 1 for i in rows])
