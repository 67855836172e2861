"""The default attack, which raises the margins of a criterion."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data._params import check_count
from ..data._saving import saved_by_name
from ..graph._criterion import Criterion
from ..graph._heads import ModuleHead
from ..graph._local import LocalModel
from ..graph._paths import Straight
from ..threat._ball import Ball
from ..verify._certify import Certifier, certify_affine, certify_network
from ._best import Best
from ._climb import climb
from ._extremes import BRISK, MANY_COLUMNS, PATIENT, Pacing, search_extremes
from ._interior import search_from_samples, search_outward
from ._linear import maximise_margins
from ._poles import approach_poles
from ._roaming import roam
from ._tangent import check_tangents

# Up to this many columns, or this many directions behind a projection, sampling
# covers the ball well and costs little.
_FEW_COLUMNS = 40
_FEW_DIRECTIONS = 4
# To try each column costs the square of their number.
_TRIED_COLUMNS = 1024
# So many whole steps in a radius are as good as none.
_FINE = 100


@saved_by_name
@dataclass(frozen=True)
class MarginAttack:
    """The effort of the default attack, for use as ``RobustnessScorer(attack=...)``.

    For each target class, likeliest first, the attack raises its logit above the
    label's by Frank-Wolfe steps, each toward the best point of the ball within the
    bounds. Targets that make little progress are dropped early, and those that come
    close are tried again. It also walks outward in short steps, for a class that lies
    on the way. With up to 40 movable columns, it samples the whole ball and ascends
    from the best samples. With more, rows where the gradient predicts the margin poorly
    get ascents from many starts, with long jumps, for as long as those still win often.
    Where the gradient is no guide, or columns go in whole steps, each of up to 1,024
    columns is tried by itself.

    With the same seed, more effort only adds adversarial examples, but for those ascents
    that go on by themselves. Linear models are solved exactly where that can be done,
    whatever is set here.

    Parameters
    ----------
    steps : int, default=20
        The most steps in one ascent.
    restarts : int, default=3
        The most further ascents for a target that came close; with few columns, the
        rounds of sampling. Each also adds three of the ascents from many starts. Models
        other than dense ReLU networks, which are harder to
        search, get four times as many ascents.
    max_rivals : int, default=9
        How many of the likeliest other classes to target. This caps the cost where
        there are many classes.

    See Also
    --------
    RobustnessScorer : Runs the attack.

    References
    ----------
    J. Chen, D. Zhou, J. Yi and Q. Gu, "A Frank-Wolfe framework for efficient and
    effective adversarial attacks", AAAI, 2020.

    S. Gowal, J. Uesato, C. Qin, P.-S. Huang, T. Mann and P. Kohli, "An alternative
    surrogate loss for PGD-based adversarial testing", arXiv:1910.09338, 2019. Targeting
    each class in turn.

    Examples
    --------
    >>> from skpca_robust import MarginAttack, RobustnessScorer
    >>> thorough = RobustnessScorer(attack=MarginAttack(steps=50, restarts=20))
    >>> thorough.attack
    MarginAttack(steps=50, restarts=20, max_rivals=9)
    """

    steps: int = 20
    restarts: int = 3
    max_rivals: int = 9

    def __post_init__(self) -> None:
        check_count(self.steps, "steps")
        check_count(self.restarts, "restarts", 0)
        check_count(self.max_rivals, "max_rivals")


def attack_linear(
    effort: MarginAttack, seed: int, model: LocalModel, ball: Ball, criterion: Criterion
) -> Tensor:
    """Return a perturbation that meets the criterion, for each row where one is found."""
    if model.paths.keeps_maximiser(ball):
        return maximise_margins(model, ball, criterion)
    effort = replace(
        effort, max_rivals=max(criterion.n_targets(model.origin.shape[1]), 1)
    )
    return _search_relu(effort, seed, Best(model, ball, criterion), certify_affine)


def attack_network(
    effort: MarginAttack,
    seed: int,
    model: LocalModel,
    ball: Ball,
    criterion: Criterion,
) -> Tensor:
    """Do so for a dense ReLU network."""
    best = Best(model.to(model.paths.dtype), ball.to(model.paths.dtype), criterion)
    return _search_relu(effort, seed, best, certify_network)


def attack_other(
    effort: MarginAttack,
    seed: int,
    model: LocalModel,
    ball: Ball,
    criterion: Criterion,
) -> Tensor:
    """Do so for anything that has gradients."""
    best = Best(model.to(model.paths.dtype), ball.to(model.paths.dtype), criterion)
    return _search(effort, seed, best, PATIENT)


def _search_relu(
    effort: MarginAttack,
    seed: int,
    best: Best,
    certify: Certifier,
) -> Tensor:
    if _is_small(best):
        proved = certify(*best.model.relaxed(best.ball), best.criterion.cpu(), 0).proved
        best.close(proved.nonzero()[:, 0].to(best.u.device))
    is_wide = best.u.shape[1] >= MANY_COLUMNS
    pacing = BRISK if is_wide else PATIENT._replace(ascents_per_restart=1)
    return _search(effort, seed, best, pacing)


def _search(effort: MarginAttack, seed: int, best: Best, pacing: Pacing) -> Tensor:
    steps, restarts, n_targets = effort.steps, effort.restarts, effort.max_rivals
    approach_poles(best)
    # Sampling finds more than restarts do, where it can be used.
    if _is_small(best):
        search_extremes(best, steps, 0, n_targets, pacing, seed)
        search_outward(best, steps)
        search_from_samples(best, steps, restarts, seed)
        is_blind = torch.zeros_like(best.is_unknown)
        if isinstance(best.model.head, ModuleHead):
            is_blind = check_tangents(best).is_blind
    else:
        is_blind = (tangents := check_tangents(best)).is_blind
        search_extremes(best, steps, restarts, n_targets, pacing, seed)
        search_outward(best, steps)
        roam(best, tangents, steps, 1 + 3 * restarts, seed)
    # A module's gradient can be false, and a path can be flat. Past flat ReLUs, on as many
    # columns as an image has, `roam` finds what there is.
    width, ball = best.u.shape[1], best.ball
    most = MANY_COLUMNS if type(best.model.paths) is Straight else _TRIED_COLUMNS
    is_blind &= width <= most or isinstance(best.model.head, ModuleHead)
    # An ascent may win between whole steps, and lose again when it is rounded.
    is_coarse = ball.step is not None and bool((ball.step * _FINE > ball.radius).any())
    has_steps = is_coarse and width <= _TRIED_COLUMNS
    _climb(best, is_blind | has_steps, (2 * steps, 3 + restarts))
    return best.u


def _climb(best: Best, is_wanted: Tensor, effort: tuple[int, int]) -> None:
    if not len(
        rows := (is_wanted & (best.margin < 0) & best.is_unknown).nonzero()[:, 0]
    ):
        return
    model, criterion = best.model[rows], best.criterion[rows]

    def logits(part: Tensor, u: Tensor) -> Tensor:
        return model[part].logits(u)

    def wins(part: Tensor, u: Tensor) -> Tensor:
        best.offer(rows[part], u, logits(part, u))
        return ~best.is_unknown[rows[part]]

    climb(logits, wins, best.ball[rows], criterion, effort)


def _is_small(best: Best) -> bool:
    n_directions = min((min(f.shape) for f in best.model.factors), default=torch.inf)
    return best.u.shape[1] <= _FEW_COLUMNS or n_directions <= _FEW_DIRECTIONS
