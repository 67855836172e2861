"""What DPGridSearch loses to an oracle that knows the best m, and what other ways would.

Its shares of the budget were chosen on MNIST. It needs the dp extra.
"""

from unittest import mock

import dp_accounting as dp
import numpy as np
from scipy.optimize import brentq

import skpca_robust as sr
from skpca_robust.mechanisms._composition import gaussian_epsilon
from skpca_robust.mechanisms._noise import analytic_sigma
from skpca_robust.search import _plan

from ._models import images
from ._results import report

EPSILON, DELTA, SIZES, N_RUNS = 2, 1e-5, [10, 40, 160], 3


def pipeline(m=None):
    pca = sr.DPPCA(m, data_norm="auto")
    return sr.make_pipeline(pca, sr.DPMLPClassifier(classes=range(10)))


def fixed(m, epsilon=EPSILON):
    return sr.set_privacy_budget(pipeline(m), epsilon, DELTA)


def repeated_epsilon():
    """Return each run's budget under Papernot and Steinke (2022), were it one Gaussian.

    The number of runs is Poisson, with a mean of twice the number of candidates.
    """

    def excess(sigma):
        event = dp.dp_event.RepeatAndSelectDpEvent(dp.GaussianDpEvent(sigma), 6, np.inf)
        return dp.rdp.RdpAccountant().compose(event).get_epsilon(DELTA) - EPSILON

    return gaussian_epsilon(brentq(excess, 1, 50), DELTA)


def lines(dataset, has_alternatives):
    X, X_test, y, y_test = images(dataset)

    def line(name, model):
        scores = [100 * model.fit(X, y).score(X_test, y_test) for _ in range(N_RUNS)]
        figures = {
            "accuracy": round(np.mean(scores), 1),
            "least": round(min(scores), 1),
        }
        return {"data": dataset, "model": name} | figures

    each = [line(f"m={m}, with the whole budget", fixed(m)) for m in SIZES]
    grid = {"dppca__n_components": SIZES}
    search = sr.DPGridSearch(pipeline(), grid, epsilon=EPSILON, delta=DELTA)
    yield from (*each, line("DPGridSearch", search))
    if has_alternatives:
        for share in (0.15, 0.5):
            with mock.patch.object(_plan, "TRIALS_SHARE", share):
                yield line(f"the same, with {share:.0%} for the trials", search)
        # These two are taken to find the best m every time, which favours them.
        best = SIZES[np.argmax([row["accuracy"] for row in each])]
        third = gaussian_epsilon(analytic_sigma(EPSILON, DELTA) * 3**0.5, DELTA)
        yield line("keep the best of three equal trials", fixed(best, third))
        yield line(
            "keep the best of a random number of runs", fixed(best, repeated_epsilon())
        )


if __name__ == "__main__":
    report("private-search", [*lines("mnist", True), *lines("fashion-mnist", False)])
