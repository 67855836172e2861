"""Compare models, and write one page about it for a reviewer."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO
from uuid import uuid4

from tqdm.auto import tqdm

from ..data._params import check_count
from ..evaluation._compare import compared, scorers_for
from ..evaluation._comparison_result import ComparisonResult
from ..threat._threat import Threat
from ._findings import examine
from ._page import render


def write_report(
    path: str | os.PathLike[str],
    models: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    threat: Threat,
    n_examples: int = 3,
    **comparison_params: Any,
) -> ComparisonResult:
    """Write an HTML page on how models stand up to a threat. See :doc:`/report`.

    The file needs no network and no script, and its reader need not know this library.
    Each model is proved if it can be, and only attacked otherwise: the page says which,
    and why. With its curve, a model costs up to five scorings.

    Parameters
    ----------
    path : str or path
        The file to write. One that is there is replaced only by a whole page.
    models : dict
        One or more fitted models by name. The first is the one to beat.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
        Rows that no model was fitted or chosen on, as each one's `predict` takes them.
    y : array-like of shape (n_samples,)
        Their true labels or targets.
    threat : Threat
        What the attacker may do.
    n_examples : int, default=3
        How many adversarial rows to show for each model, beside their originals. With 0,
        the page shows no cell of any row.
    **comparison_params : dict
        Other parameters of :func:`compare_robustness`, such as `metric`, `max_fpr`,
        `max_samples` or `verbose`. Here `certify` is True by default.

    Returns
    -------
    ComparisonResult
        The comparison that is on the page.

    See Also
    --------
    compare_robustness : The comparison alone.
    robustness_curve : The curve alone.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import Threat, write_report
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> old = LogisticRegression().fit([[0.0], [0.7]], [0, 1])
    >>> models = {"old": old, "new": LogisticRegression().fit(X, y)}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "review.html")
    ...     write_report(path, models, X, y, threat=Threat(eps=0.1)).lead
    {'old': 0.0, 'new': 0.25}
    """
    check_count(n_examples, "n_examples", minimum=0)
    if not isinstance(threat, Threat):
        raise TypeError(f"threat must be a Threat, got {threat!r}.")
    params = {"certify": True} | comparison_params
    weights = params.get("sample_weight")
    with _replacing(path) as file:
        scorers = scorers_for(models, X, y, threat=threat, **params)
        if not scorers:
            raise ValueError("models is empty. Name one or more: {'ours': model}.")
        first, findings = next(iter(scorers.values())), {}
        with tqdm(total=2 * len(models), unit="step", disable=not first.verbose) as bar:
            for name, model in models.items():
                findings[name] = examine(name, model, scorers[name], X, y, weights, bar)
        results = {name: found.result for name, found in findings.items()}
        comparison = compared(results, first, y, weights)
        file.write(render(comparison, findings, X, y, weights, n_examples))
    return comparison


@contextmanager
def _replacing(path: Any) -> Iterator[TextIO]:
    """Open a draft at once, so that a bad path costs no work, and then move it there."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must name a file, got a {type(path).__name__}. It comes first: "
            "write_report('review.html', models, X, y, threat=threat)."
        )
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(
            f"No page can be written to {os.fspath(path)!r}. Name a file in a folder that "
            "exists, such as 'review.html'."
        )
    if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
        raise PermissionError(
            f"{os.fspath(path)!r} or its folder is read-only. Choose another path."
        )
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
