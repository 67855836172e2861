"""The batched guess of the multipliers: it is nearly the best, and proves nothing alone."""

import pytest
import torch

from skpca_robust.graph._criterion import OtherClass
from skpca_robust.verify import _certify, _lagrangian, _low_rank
from skpca_robust.verify._linear import in_blocks
from tests.small_networks import (
    certify,
    certify_linear,
    exact_margin,
    grid_margins,
    random_case,
)
from tests.verify.test_certify import case
from tests.verify.test_soundness import HAIR, proofs


@pytest.mark.parametrize("hidden", [(48,), (24, 24)], ids=str)
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_the_guess_proves_most_of_what_tuning_does(monkeypatch, norm, hidden):
    rows = case(norm, hidden, n_rows=60)
    by_lines, tuned = certify_linear(*rows).sum(), certify(*rows, 24).proved.sum()
    left_unknown = [None], 1.0
    monkeypatch.setattr(_certify._RowSearch, "_tune", lambda *args: left_unknown)
    assert certify(*rows, 1).proved.sum() - by_lines >= 0.6 * (tuned - by_lines) > 0


@pytest.mark.parametrize("hidden", [(8,), (5, 5)], ids=str)
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_one_ellipsoid_bounds_every_target_of_a_row(monkeypatch, norm, hidden):
    monkeypatch.setattr(_low_rank, "_AMPLE", torch.inf)
    gaps = []
    for seed in range(4):
        model, ball, labels = random_case(seed, norm, hidden, n_classes=4)
        label, criterion = int(labels), OtherClass(labels)
        ((_, bounds),) = in_blocks(model, ball)
        ((_, targets),) = _certify._targets(
            bounds, criterion, torch.arange(4)[None] != label
        )
        search = _certify._RowSearch(bounds, criterion, 0)
        problems, values = zip(
            *(search._inward(t._replace(room=0.5)) for t in targets), strict=True
        )
        shared = _lagrangian.checked_bounds(problems, values)
        for (target, *_), problem, bound in zip(targets, problems, shared, strict=True):
            if norm == "l2":
                worst = float(grid_margins(model, ball, label)[target])
            else:
                worst = exact_margin(model, ball, label, target)
            gaps.append(bound - worst / problem.scale)
    assert 0 < min(gaps) < 0.02


def test_targets_that_fail_together_are_tried_alone(monkeypatch):
    rows, calls = case("linf", (48,), n_rows=30), []
    together = certify(*rows, 24).proved

    def failing(problems, values):
        calls.append(problems)
        return [torch.nan] * len(problems)

    monkeypatch.setattr(_certify, "checked_bounds", failing)
    assert torch.equal(certify(*rows, 24).proved, together)
    assert calls


def test_a_hopeful_guess_proves_nothing(monkeypatch):
    run = _low_rank.Ascent.run

    def hopeful(*args):
        guess = run(*args)
        return guess._replace(room=guess.room.abs() + 0.05)

    monkeypatch.setattr(_low_rank.Ascent, "run", hopeful)
    assert not any(proofs("linf", (8,), HAIR))
    assert not any(proofs("l2", (5, 5), HAIR))


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_its_steps_read_nothing_from_the_device(norm):
    """A meta tensor has no values, so any read raises, as does a tensor left behind."""
    model, ball, labels = case(norm, (24, 24))
    ((_, bounds),) = in_blocks(model, ball)
    factors, weights = (
        [matrix.to("meta", torch.float32) for matrix in matrices]
        for matrices in (model.factors, [model.layers[0][0]])
    )
    ascent = _low_rank.Ascent(
        bounds, OtherClass(labels), (labels + 1) % 3, factors, weights
    )
    assert all(values.is_meta for values in ascent.run(3))
