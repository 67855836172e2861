"""What a private fit may not show: low bits, and bounds that are somebody's values."""

import numpy as np
import pytest
from scipy import stats

import skpca_robust as sr
from skpca_robust.mechanisms._noise import gaussian_delta
from skpca_robust.mechanisms._samplers import Sampler, opendp_measurement

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("is_gaussian", [True, False])
@pytest.mark.parametrize("scale", [3e-9, 1.7, 5e11])
def test_noised_values_lie_on_one_grid_whatever_the_true_ones(scale, is_gaussian):
    step = 2.0 ** np.floor(np.log2(scale) - 12)
    for value in (0, scale * np.pi):
        noised = Sampler.of("numpy", 0).add(
            np.full(20_000, value), scale, 1, is_gaussian
        )
        assert not (noised % step).any()
        assert not np.signbit(noised[noised == 0]).any()
        law = (stats.norm if is_gaussian else stats.laplace)(value, scale)
        assert stats.kstest(noised, law.cdf).pvalue > 0.01


def test_the_tail_of_laplace_noise_is_whole():
    noised = Sampler.of("numpy", 0).add(np.zeros(2_000_000), 1, 1, False)
    for cut in (7, 9, 10):
        expected = len(noised) * np.exp(-cut)
        assert abs((abs(noised) > cut).sum() - expected) < 4 * expected**0.5


@pytest.mark.parametrize("epsilon", [0.1, 0.5, 1, 3])
def test_a_discrete_gaussian_is_a_rounding_of_a_slightly_narrower_continuous_one(
    epsilon,
):
    """On a grid this coarse, delta can be summed. Without the extra noise, it is more."""
    points = np.arange(-200, 201)

    def discrete_delta(sigma):
        first, second = (stats.norm.pdf(points, centre, sigma) for centre in (0, 1))
        return (first - np.exp(epsilon) * second).clip(0).sum() / first.sum()

    sigmas = np.linspace(0.6, 2, 30)
    assert any(discrete_delta(s) > gaussian_delta(epsilon, s) for s in sigmas)
    for sigma in sigmas:
        assert (
            discrete_delta(np.hypot(sigma, 1.5))
            <= gaussian_delta(epsilon, sigma) + 1e-15
        )


def test_opendp_draws_with_room_for_that_rounding():
    pytest.importorskip("opendp")
    # Its own rho allows for rounding the values, and what is left pays for the above.
    rho = opendp_measurement(1, 1.0, 1.0, True).map(1.0)
    assert 2 * rho < 1 - 2.0**-32


@pytest.mark.parametrize("settings", [{}, {"standardize": True}, {"random_state": 0}])
@pytest.mark.parametrize(
    "rows", [RNG.normal(40, 9, (50, 2)), RNG.random((50, 2)) - 0.1]
)
def test_bounds_that_nobody_gave_do_not_clip(rows, settings):
    with pytest.raises(ValueError, match="given no bounds"):
        sr.DPPCA(1, **settings).fit(rows)


@pytest.mark.filterwarnings("ignore:The components are mostly noise")
def test_bounds_that_are_a_rows_values_are_refused():
    rows = RNG.normal(size=(50, 2))
    for bounds in ((rows.min(), rows.max()), (-9, rows.max(axis=0))):
        with pytest.raises(ValueError, match="the value of one row"):
            sr.DPPCA(bounds=bounds).fit(rows)
    assert sr.DPPCA(bounds=(-1, 1)).fit(rows.clip(-1, 1)).data_norm_ == 2**0.5
