"""Keep what `verbose`, `memory` and `n_jobs` do inside a case."""

import os
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from tempfile import TemporaryDirectory

from joblib import parallel_config


@contextmanager
def contained():
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
        _without_compiled_output(),
        parallel_config(backend="threading"),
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
