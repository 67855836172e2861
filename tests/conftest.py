import os
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from functools import cache

import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skpca_robust import PCAProjector, RobustMLPClassifier, datasets, make_pipeline

from .gpu import everything_on_gpu


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="score and train on a GPU")


@pytest.fixture(scope="session", autouse=True)
def _device(request):
    with everything_on_gpu() if request.config.getoption("--gpu") else nullcontext():
        yield


@pytest.fixture(scope="session")
def digits():
    """X_train, X_test, y_train, y_test, with pixels in [0, 1]."""
    X, y = load_digits(return_X_y=True)
    return train_test_split(X / 16, y, test_size=200, random_state=0)


@pytest.fixture(scope="session")
def model(digits):
    X, _, y, _ = digits
    mlp = RobustMLPClassifier(
        (32,), alpha=0, learning_rate=0.01, max_epochs=20, random_state=0
    )
    return make_pipeline(PCAProjector(16), mlp).fit(X, y)


@pytest.fixture(scope="session")
def deep_model(digits):
    """A network on which a cheap certificate leaves a gap."""
    X, _, y, _ = digits
    mlp = RobustMLPClassifier(
        (32, 32), alpha=0, learning_rate=0.01, max_epochs=10, random_state=0
    )
    return mlp.fit(X, y)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SKPCA_ROBUST_DATA"):
        pytest.skip("set SKPCA_ROBUST_DATA to run tests on the real data sets")
    images = {
        "mnist": datasets.fetch_mnist,
        "fashion-mnist": datasets.fetch_fashion_mnist,
    }
    return cache(
        lambda name: images[name]() if name in images else datasets.fetch_libsvm(name)
    )


@pytest.fixture
def two_workers():
    """Yield a cluster in which nothing happens on a timer: no restart, no tidying."""
    distributed = pytest.importorskip("distributed")
    timers = {
        "distributed.scheduler.active-memory-manager.start": False,
        "distributed.scheduler.work-stealing": False,
        "distributed.scheduler.worker-ttl": None,
    }
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with ExitStack() as stack:
        stack.enter_context(pytest.importorskip("dask").config.set(timers))
        cluster = stack.enter_context(distributed.LocalCluster(n_workers=0, **loopback))
        start = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
        start += ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1"]
        for _ in range(2):
            worker = stack.enter_context(subprocess.Popen(start))
            stack.callback(worker.kill)
        client = stack.enter_context(distributed.Client(cluster))
        client.wait_for_workers(2)
        yield client
