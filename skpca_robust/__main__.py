"""Choose the number of components on robust accuracy and prove it, then privately."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from . import (
    DPPCA,
    DPGridSearch,
    DPMLPClassifier,
    PCAProjector,
    RobustMLPClassifier,
    RobustnessScorer,
    SearchCurveDisplay,
    Threat,
    privacy_report,
)
from .data._extras import has_extra
from .datasets import fetch_fashion_mnist, fetch_mnist


def _digits(verbose: bool) -> Any:
    X, y = load_digits(return_X_y=True)
    return train_test_split(X / 16, y, stratify=y, random_state=0)


# The loader, the values of m, the L2 radius, and the training settings.
_SMALL = {"hidden_layer_sizes": (64,), "learning_rate": 0.02, "max_epochs": 15}
_LARGE = {"learning_rate": 3e-3, "max_epochs": 3}
_JOBS: dict[str, tuple[Any, list[int], float, dict[str, Any]]] = {
    "digits": (_digits, [4, 8, 16, 32, 60], 0.5, _SMALL),
    "mnist": (fetch_mnist, [16, 34, 103, 281], 1.0, _LARGE),
    "fashion-mnist": (fetch_fashion_mnist, [6, 16, 65, 319], 1.0, _LARGE),
}
# A thousand rows cannot pay for the noise on a hidden layer.
_FEW_ROWS = {
    "hidden_layer_sizes": (),
    "sampling_rate": 0.25,
    "n_steps": 60,
    "learning_rate": 0.2,
}
_PRIVATE_JOBS: dict[str, tuple[list[int], float, dict[str, Any]]] = {
    "digits": ([2, 16], 0.25, _FEW_ROWS),
    "mnist": ([4, 44], 1.0, {}),
    "fashion-mnist": ([2, 50], 1.0, {}),
}
_N_FOLDS = 3
_N_PROVED_ROWS = {"digits": 150, "mnist": 500, "fashion-mnist": 500}


def _search_privately(dataset: str, *data: Any) -> None:
    X_train, X_test, y_train, y_test = data
    sizes, eps, settings = _PRIVATE_JOBS[dataset]
    threat = Threat("l2", eps)
    mlp = DPMLPClassifier(classes=range(10), threat=threat, attack_steps=1, **settings)
    pipe = Pipeline([("pca", DPPCA(data_norm="auto", center=True)), ("mlp", mlp)])
    prover = RobustnessScorer(threat=threat, certify=True, max_samples=100)
    grid = {"pca__n_components": sizes}
    print(f"Searching privately among m = {sizes}, on accuracy proved at L2 {eps:g}.")
    search = DPGridSearch(pipe, grid, epsilon=8, delta=1e-5, scoring=prover)
    print(privacy_report(search.fit(X_train, y_train)))
    print(f"Best m: {search.best_params_['pca__n_components']}. On held-out rows:")
    prover = replace(prover, max_samples=_N_PROVED_ROWS[dataset])
    print(prover.evaluate(search, X_test, y_test))


def main(arguments: list[str] | None = None) -> None:
    """Run the search that the command line asks for."""
    parser = argparse.ArgumentParser(prog="python -m skpca_robust", description=__doc__)
    parser.add_argument("--dataset", choices=list(_JOBS), default="digits")
    parser.add_argument(
        "--figure", type=Path, default="search.png", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    figure = Figure(figsize=(8, 3), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if not options.figure.parent.is_dir() or options.figure.suffix[1:] not in formats:
        parser.error(
            "--figure must name a .png, .svg or .pdf file in a folder that exists"
        )
    load, sizes, eps, settings = _JOBS[options.dataset]
    try:
        X_train, X_test, y_train, y_test = load(verbose=True)
    except OSError as error:
        parser.exit(1, f"{error}\n")

    mlp = RobustMLPClassifier(
        adversarial=True, attack="fast", random_state=0, **settings
    )
    pipe = Pipeline([("pca", PCAProjector()), ("mlp", mlp)])
    scorer = RobustnessScorer(norm="l2", eps=eps, max_samples=2000)
    with tqdm(total=len(sizes) * _N_FOLDS, unit="fit", leave=False) as progress:

        def score(model: Any, X: Any, y: Any) -> dict[str, float]:
            progress.update()
            return {
                "accuracy": model.score(X, y),
                "robust accuracy": scorer(model, X, y),
            }

        search = GridSearchCV(
            pipe,
            {"pca__n_components": sizes},
            scoring=score,
            refit="robust accuracy",
            cv=_N_FOLDS,
            error_score="raise",
        ).fit(X_train, y_train)

    print(f"{options.dataset}: trained against L-inf 0.1, attacked at L2 {eps:g}")
    print("   m  accuracy  robust accuracy")
    means = (
        search.cv_results_[f"mean_test_{name}"]
        for name in ("accuracy", "robust accuracy")
    )
    for m, clean, robust in zip(sizes, *means, strict=True):
        print(f"{m:4d}  {clean:8.1%}  {robust:15.1%}")
    print(f"Best m: {sizes[search.best_index_]}. Attacked and proved on held-out rows:")
    prover = replace(scorer, certify=True, max_samples=_N_PROVED_ROWS[options.dataset])
    print(prover.evaluate(search, X_test, y_test))
    SearchCurveDisplay.from_search(search, ax=figure.subplots(1, 2))
    figure.savefig(options.figure, dpi=120)
    print(f"Saved {options.figure}\n")
    if has_extra("dp_accounting"):
        _search_privately(options.dataset, X_train, X_test, y_train, y_test)
    else:
        print("For a model that is private too, run this after: pip install '.[dp]'")


if __name__ == "__main__":
    main()
