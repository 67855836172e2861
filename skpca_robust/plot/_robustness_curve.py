"""The score under attack against the radius of the attack."""

import textwrap
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data._saving import saved_by_name
from ..evaluation._curve import robustness_curve
from ..evaluation._wording import Wording
from ..threat._threat import Threat
from ._text import as_text

_NORM_NAMES = {"l1": "L1", "l2": "L2", "linf": "L∞"}


@saved_by_name
class RobustnessCurveDisplay:
    """A plot of a robust score against eps. Build it with :meth:`from_estimator`.

    Parameters
    ----------
    eps : array-like of shape (n_radii,)
        The radii.
    robust_accuracy : array-like of shape (n_radii,)
        The score at each.
    norm : {"l1", "l2", "linf"}, default="linf"
        The norm, for the axis label.
    name : str or None, default=None
        The curve's entry in the legend.
    certified : array-like of shape (n_radii,) or None, default=None
        The proved score at each radius. The truth lies in the band between the two.
    metric : str, default="accuracy"
        The name of the score, for the axis label. A negative error is drawn as an error.
    max_fpr : float or None, default=None
        The false-positive rate that recall is at, for the axis label.

    Attributes
    ----------
    ax_, figure_, line_, band_ : matplotlib objects
        Set by :meth:`plot`. Without `certified`, `band_` is None.

    See Also
    --------
    robustness_curve : The numbers alone.
    SearchCurveDisplay : Scores against the number of components.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import RobustnessCurveDisplay
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> model = LogisticRegression().fit(X, y)
    >>> display = RobustnessCurveDisplay.from_estimator(model, X, y, eps=[0, 0.3, 0.6])
    >>> display.robust_accuracy
    array([1. , 0.5, 0. ])
    """

    # For displays that were saved without them.
    certified: np.ndarray | None = None
    metric = "accuracy"
    max_fpr: float | None = None

    def __init__(
        self,
        *,
        eps: ArrayLike,
        robust_accuracy: ArrayLike,
        norm: str = "linf",
        name: str | None = None,
        certified: ArrayLike | None = None,
        metric: str = "accuracy",
        max_fpr: float | None = None,
    ) -> None:
        self.eps = np.asarray(eps)
        self.robust_accuracy = np.asarray(robust_accuracy)
        self.norm = norm
        self.name = name
        self.certified = None if certified is None else np.asarray(certified)
        self.metric = metric
        self.max_fpr = max_fpr

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        eps: ArrayLike,
        norm: str = "linf",
        threat: Threat | None = None,
        certify: bool | int = False,
        name: str | None = None,
        ax: Any = None,
        line_kw: dict[str, Any] | None = None,
        **scorer_params: Any,
    ) -> Self:
        """Compute the curve with :func:`robustness_curve`, and draw it.

        Parameters
        ----------
        estimator : fitted model, pipeline or search
            The model under attack.
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Held-out rows.
        y : array-like of shape (n_samples,)
            Their true labels, or a regressor's targets.
        eps : array-like of shape (n_radii,)
            The radii.
        norm : {"l1", "l2", "linf"}, default="linf"
            Shorthand for ``Threat(norm=...)``.
        threat : Threat or None, default=None
            What the attacker may do; `eps` replaces its radius.
        certify : bool or int, default=False
            Whether to draw the band to what is proved, or at what effort.
        name : str or None, default=None
            The curve's entry in the legend.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        line_kw : dict or None, default=None
            Arguments of ``Axes.plot``.
        **scorer_params : dict
            Other parameters of :class:`RobustnessScorer`.

        Returns
        -------
        RobustnessCurveDisplay
            The drawn display.
        """
        shown = getattr(threat, "norm", norm)
        if not isinstance(shown, str):
            raise ValueError("The axis shows one norm. Draw each norm on its own axes.")
        scorer_params |= {"norm": norm, "threat": threat, "certify": certify}
        scores = robustness_curve(estimator, X, y, eps=eps, **scorer_params)
        proved, attacked = scores if certify else (None, scores)
        display = cls(
            eps=eps,
            robust_accuracy=attacked,
            norm=shown,
            name=name,
            certified=proved,
            metric=scorer_params.get("metric", "accuracy"),
            max_fpr=scorer_params.get("max_fpr"),
        )
        return display.plot(ax, line_kw=line_kw)

    def plot(self, ax: Any = None, *, line_kw: dict[str, Any] | None = None) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        line_kw : dict or None, default=None
            Arguments of ``Axes.plot``.

        Returns
        -------
        RobustnessCurveDisplay
            This display.
        """
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        order = np.argsort(self.eps)
        style = {
            "marker": "o",
            "label": self.name and as_text(self.name),
            **(line_kw or {}),
        }
        words = Wording.of(self.metric, self.max_fpr)
        sign = -1 if words.is_error else 1
        attacked = sign * self.robust_accuracy[order]
        (self.line_,) = ax.plot(self.eps[order], attacked, **style)
        label = (
            f"{words.name} under attack" if words.is_error else f"robust {words.name}"
        )
        self.band_, label = None, textwrap.fill(label, 36)
        if self.certified is not None:
            ends = sign * self.certified[order], attacked
            colour = self.line_.get_color()
            self.band_ = ax.fill_between(
                self.eps[order], *ends, color=colour, alpha=0.25
            )
            ax.plot(self.eps[order], ends[0], color=colour, linestyle=":")
            label += "\n(line: attack; dotted: proof)"
        ax.set(xlabel=f"eps ({_NORM_NAMES[self.norm]})", ylabel=label)
        if words.is_error:
            # Fixed limits would cut off a later curve on the same axes.
            ax.update_datalim([(self.eps[order[0]], 0)])
            ax.autoscale_view()
        else:
            ax.set_ylim(-0.02, 1.02)
        if style["label"]:
            ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
