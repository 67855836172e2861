"""Share one privacy budget among the steps of a pipeline."""

from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from ..convert._parse import Step, parse
from ..mechanisms._composition import (
    GREATEST_EPSILON,
    composed_epsilon,
    gaussian_epsilon,
)
from ..mechanisms._events import Event, Gaussian, Laplace, Training
from ..mechanisms._noise import analytic_sigma
from ..mechanisms._step import LEAST_EPSILON, PrivateStep, check_budget
from ._listing import as_names, check_private, inner_steps, is_container, kind_of

Estimator = TypeVar("Estimator")
Share = tuple[float, float]

# A classifier's weight, where each DPPCA has 1.
_TRAINING_WEIGHT = 4


def set_privacy_budget(
    pipeline: Estimator, epsilon: float, delta: float, *, public: Collection[str] = ()
) -> Estimator:
    """Set a pipeline's private steps so that together they spend one budget.

    The steps are composed tightly, so their epsilons add up to more than `epsilon`.
    A classifier gets four times the share of a :class:`DPPCA`. A ``DPPCA(delta=0)``
    keeps its Laplace noise, and its epsilon is simply added.

    No row is read. Call this last, before `fit`: the shares depend on the classifier's
    `sampling_rate` and `n_steps`. A step that would learn from the rows without noise is
    refused. Ask :func:`privacy_report` about the fitted pipeline.

    Parameters
    ----------
    pipeline : estimator
        A private estimator, or any nesting of ``Pipeline``, ``ColumnTransformer`` and
        ``FeatureUnion`` that holds some. It is changed in place.
    epsilon : float
        The budget of one `fit` of the whole pipeline. With a classifier, no more than
        300 is spent.
    delta : float
        The budget's delta, well below one over the number of rows, or of people.
    public : collection of str, default=()
        The steps that you vouch for, as in :func:`privacy_report`.

    Returns
    -------
    estimator
        `pipeline`, with `epsilon` and `delta` set on each private step.

    See Also
    --------
    DPGridSearch : One budget that also covers a choice of settings.
    privacy_report : What the fitted pipeline guarantees.

    References
    ----------
    J. Dong, A. Roth and W. J. Su, "Gaussian differential privacy", Journal of the Royal
    Statistical Society B, 2022. How Gaussian steps compose.

    V. Doroshenko, B. Ghazi, P. Kamath, R. Kumar and P. Manurangsi, "Connect the dots:
    tighter discrete approximations of privacy loss distributions", PoPETs, 2022. The
    accountant for training.

    Examples
    --------
    >>> import skpca_robust as sr
    >>> pipe = sr.make_pipeline(sr.DPPCA(16), sr.DPMLPClassifier(classes=[0, 1]))
    >>> pipe = sr.set_privacy_budget(pipe, epsilon=2, delta=1e-5)
    >>> [round(step.epsilon, 2) for _, step in pipe.steps]
    [0.82, 1.77]
    """
    check_budget(epsilon, delta)
    private_steps(pipeline)
    check_private([pipeline], as_names(public), will_fit=False)
    return share_budget(pipeline, float(epsilon), float(delta))


def share_budget(pipeline: Estimator, epsilon: float, delta: float) -> Estimator:
    """Do so for a model that has been checked."""
    steps = private_steps(pipeline)
    mechanisms = [step._mechanism(delta) for step in steps]
    # Calibration rounds, so aim lower until what `fit` will spend is seen to fit.
    aim, cut = epsilon, 1e-4
    if Training in mechanisms:
        aim = min(aim, GREATEST_EPSILON)
    while True:
        budgets = _share(steps, mechanisms, aim, delta)
        events = [step._event(*own) for step, own in zip(steps, budgets, strict=True)]
        if composed_epsilon(events, delta) <= epsilon:
            break
        aim, cut = aim / (1 + cut), 2 * cut
    for step, budget in zip(steps, budgets, strict=True):
        step.set_params(epsilon=budget[0], delta=budget[1])
    return pipeline


def private_steps(model: Any) -> list[PrivateStep]:
    """Return the private steps, each of which one `fit` of the model fits once."""
    if steps := list(_private_steps(parse(model, fitted=False))):
        return steps
    raise ValueError(
        f"There is no private step in this {type(model).__name__} to give a budget to. Use "
        "DPPCA or DPMLPClassifier."
    )


def planned_events(model: Any) -> tuple[Event, ...]:
    """Return what one `fit` will cost, at the budgets that the steps have."""
    steps = private_steps(model)
    return tuple(step._event(float(step.epsilon), float(step.delta)) for step in steps)


def planned_zeroed_events(model: Any, n_units: int) -> tuple[Event, ...]:
    """Return the same for neighbours in which one unit's terms are zeroed."""
    return tuple(
        step._zeroed_event(float(step.epsilon), float(step.delta), n_units)
        for step in private_steps(model)
    )


def _private_steps(step: Step) -> Iterator[PrivateStep]:
    if isinstance(step.estimator, PrivateStep):
        yield step.estimator
    elif is_container(step) or kind_of(step) == "wrapper":
        for part in inner_steps(step, fitted=False):
            yield from _private_steps(part)
    elif any(isinstance(part.estimator, PrivateStep) for part in step.walk()):
        raise ValueError(
            f"{step} holds a private step, and may fit it many times or not at all, so "
            "its cost is unknown. Set the budget on a pipeline that holds the step itself."
        )


def _share(
    steps: list[PrivateStep], mechanisms: list[type], epsilon: float, delta: float
) -> list[Share]:
    """Give each step a budget. The one that trains, if any, gets what the others leave."""
    if mechanisms in ([Gaussian], [Laplace]):
        return [(epsilon, delta if mechanisms == [Gaussian] else 0.0)]
    weight = sum(_TRAINING_WEIGHT if kind is Training else 1 for kind in mechanisms)
    shares: dict[type, Share] = {Laplace: (epsilon / weight, 0.0)}
    if weight_left := weight - mechanisms.count(Laplace):
        sigma = analytic_sigma(epsilon * weight_left / weight, delta) * weight_left**0.5
        shares[Gaussian] = gaussian_epsilon(sigma, delta), delta
    pairs = list(zip(steps, mechanisms, strict=True))
    others = [(step, shares[kind]) for step, kind in pairs if kind is not Training]
    if any(share < LEAST_EPSILON for _, (share, _) in others):
        raise ValueError(
            f"epsilon={epsilon:g} is too small to share at delta={delta:g}: each step "
            f"needs an epsilon of at least {LEAST_EPSILON:g}. Raise epsilon, or lower "
            "delta."
        )
    for trained in (step for step, kind in pairs if kind is Training):
        beside = tuple(step._event(*share) for step, share in others)
        run: Any = trained._event(epsilon, delta, beside)
        shares[Training] = composed_epsilon([run], delta), delta
        if shares[Training][0] < LEAST_EPSILON:
            raise ValueError(
                f"At delta={delta:g}, sampling_rate={run.sampling_rate:g} and n_steps="
                f"{run.n_steps}, the classifier's share of epsilon={epsilon:g} is below "
                f"the least, {LEAST_EPSILON:g}. Raise sampling_rate, n_steps or epsilon."
            )
    return [shares[kind] for kind in mechanisms]
