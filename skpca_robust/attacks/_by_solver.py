"""The attack on trees: their solver's counterexamples, and a search where it has none."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..graph._criterion import OtherClass
from ..graph._predictor import LocalPredictor
from ..threat._ball import Ball
from ..verify._certify import DEFAULT_EFFORT
from ..verify._tree_search import certify_trees
from ._blind import attack_blindly

_ROWS_AT_ONCE = 32


def attack_trees(
    effort: Any, seed: int, model: LocalPredictor, ball: Ball, criterion: OtherClass
) -> Tensor:
    """Return a move that changes the class, for each row where one is found."""
    predictor, u = model.predictor, torch.zeros_like(ball.low)
    is_unknown = torch.ones(len(u), dtype=torch.bool, device=u.device)
    if is_solvable(model, ball):
        cells = predictor.cells(model.batch, ball)
        for rows in torch.arange(len(u), device=u.device).split(_ROWS_AT_ONCE):
            wanted = replace(
                criterion[rows].cpu(), tolerance=predictor.decision.tolerance
            )
            proved, moves = certify_trees(
                cells[rows.cpu()], ball[rows], wanted, DEFAULT_EFFORT
            )
            u[rows], is_unknown[rows] = moves.to(u), ~proved.to(u.device)
        if len(rows := u.any(dim=1).nonzero()[:, 0]):
            is_unknown[rows] = ~model[rows].flips(u[rows], ball.radius[rows])
    if len(rows := is_unknown.nonzero()[:, 0]):
        u[rows] = attack_blindly(effort, seed, model[rows], ball[rows], criterion[rows])
    return u


def is_solvable(model: LocalPredictor, ball: Ball) -> bool:
    """Whether every split is on a raw column."""
    return not len(model.predictor.loose)
