"""Keep what `verbose`, `memory`, `n_jobs` and a crash in `fit` do inside a case."""

import faulthandler
import os
import signal
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from tempfile import TemporaryDirectory

from joblib import parallel_config

from skpca_robust.convert._parse import library_of, parse


def fit(model, X, y, **options):
    """Fit it. Some draws crash LightGBM or CatBoost, so those are tried in a fork first."""
    kinds = (type(step.estimator) for step in parse(model, fitted=False).walk())
    if hasattr(os, "fork") and {"catboost", "lightgbm"} & {*map(library_of, kinds)}:
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                # With threads, OpenMP may hang in a fork. These fits take milliseconds.
                signal.alarm(1)
                model.fit(X, y, **options)
            finally:
                os._exit(0)
        if os.waitpid(child, 0)[1]:
            raise RuntimeError("The fit ends the process.")
    model.fit(X, y, **options)


@contextmanager
def contained():
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
        _without_compiled_output(),
        # Two threads that read one polars frame can deadlock in polars.
        parallel_config(backend="sequential"),
    ):
        yield


@contextmanager
def _without_compiled_output():
    """libsvm and liblinear print past `sys.stdout`."""
    saved = os.dup(1)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
