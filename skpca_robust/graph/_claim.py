"""What follows from a graph under a threat: the one place where a proof is granted."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ..data._saving import saved_by_name
from ._ops import Opaque


@saved_by_name
class UnsupportedModelError(ValueError):
    """What was asked for cannot be done with this model, such as a proof.

    The message names the step, setting or dtype that stands in the way, and what to do.

    See Also
    --------
    RobustnessScorer : Raises it with `certify`, for a model that :doc:`/models` does not
    list.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from skpca_robust import RobustnessScorer, UnsupportedModelError
    >>> X, y = load_iris(return_X_y=True)
    >>> model = KNeighborsClassifier().fit(X, y)
    >>> try:
    ...     RobustnessScorer(eps=0.1, bounds=None, certify=True)(model, X, y)
    ... except UnsupportedModelError as error:
    ...     print(str(error).partition(".")[0])
    KNeighborsClassifier is not a classifier whose weights or trees can be read
    """


class Level(IntEnum):
    """The most that can be said of a score."""

    SEARCHED = 0  # By asking the model for answers.
    ATTACKED = 1  # By following its gradients, or its trees.
    PROVED = 2  # A verifier bounds it from below too.
    EXACT = 3  # The attack itself may try every worst point.


class Claim(NamedTuple):
    """A level, and the `reason` if it is under a proof."""

    level: Level
    reason: str | None = None

    @classmethod
    def of(cls, opaque: Sequence[Opaque], best: Level, is_enumerable: bool) -> "Claim":
        """Judge a model that would reach `best`, but for the ops on a move's way.

        If it `is_enumerable`, every move is tried on the model itself.
        """
        if is_enumerable:
            opaque, best = [op for op in opaque if not op.is_enumerable], Level.EXACT
        if not opaque:
            return cls(best)
        has_gradient = all(op.has_gradient for op in opaque)
        return cls(Level.ATTACKED if has_gradient else Level.SEARCHED, opaque[0].reason)

    def require_proof(self) -> None:
        """Refuse to certify without one."""
        if self.level < Level.PROVED:
            raise UnsupportedModelError(
                f"{self.reason} As it is, the model cannot be certified."
            )
