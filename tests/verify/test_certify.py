"""What a verdict does not depend on."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from skpca_robust.threat._norms import BALLS
from tests.small_networks import certify, certify_linear, random_case

EFFORT = 6


def case(norm, hidden=(48,), n_rows=16):
    eps = {"l1": 1.5, "l2": 0.8, "linf": 0.3}[norm] / len(hidden)
    options = {"n_inputs": 12, "components": (5,), "eps": eps}
    return random_case(2, norm, hidden, n_rows=n_rows, **options)


@pytest.mark.parametrize("norm", BALLS)
def test_more_effort_only_adds_proved_rows(norm):
    rows = case(norm, (24, 24))
    masks = [certify_linear(*rows), *(certify(*rows, n).proved for n in (0, 2, 8, 40))]
    assert all((less <= more).all() for less, more in pairwise(masks))
    assert masks[0].sum() == masks[1].sum() < masks[-1].sum()


@pytest.mark.parametrize("norm", BALLS)
def test_verdicts_ignore_other_rows_units_and_the_scale_of_the_logits(norm):
    model, ball, labels = case(norm)
    proved = certify(model, ball, labels, EFFORT).proved
    assert certify_linear(model, ball, labels).sum() < proved.sum() < len(labels)

    alone = [
        certify(model[i], ball[i], labels[i], EFFORT).proved
        for i in torch.arange(16)[:, None]
    ]
    assert torch.equal(torch.cat(alone), proved)

    units = torch.logspace(-6, 12, 12, dtype=torch.float64)
    (first, second), ((weight, bias),) = model.factors, model.layers
    for changed in [
        replace(model, layers=[(1e3 * weight, 1e3 * bias)]),
        replace(model, layers=[(1e-12 * weight, 1e-12 * bias)]),
        replace(
            model, factors=[first / units[:, None], second], gain=units.expand(16, -1)
        ),
        replace(model, factors=[first * units[:5], second / units[:5, None]]),
    ]:
        assert torch.equal(certify(changed, ball, labels, EFFORT).proved, proved)


@pytest.mark.parametrize("norm", BALLS)
def test_frozen_columns_count_for_nothing(norm):
    model, ball, labels = case(norm)
    ball.low[:, 2:4] = ball.high[:, 2:4] = 0
    ball.low[0] = ball.high[0] = 0
    proved = certify(model, ball, labels, EFFORT).proved
    model.factors[0][2:4] *= 1e12
    assert proved[0]
    assert torch.equal(certify(model, ball, labels, EFFORT).proved, proved)


def test_wrong_labels_and_empty_batches():
    model, ball, labels = case("l2")
    assert not certify(model, ball, (labels + 1) % 3, EFFORT).proved.any()
    none = torch.arange(0)
    proved, u = certify(model[none], ball[none], labels[none], EFFORT)
    assert (proved.shape, u.shape) == ((0,), (0, 12))


def test_the_callers_settings_neither_matter_nor_change():
    rows = case("linf", n_rows=6)
    expected, state = certify(*rows, EFFORT).proved, torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert torch.equal(certify(*rows, EFFORT).proved, expected)
    finally:
        torch.set_default_dtype(torch.float32)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        for verdicts in pool.map(lambda _: certify(*rows, EFFORT), range(3)):
            assert torch.equal(verdicts.proved, expected)
        assert threadpool_info() == before
    assert torch.equal(torch.get_rng_state(), state)
