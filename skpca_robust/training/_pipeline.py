"""A Pipeline that keeps safe what its classifier needs."""

from copy import deepcopy
from typing import Any, ClassVar, Self

from sklearn import pipeline
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if

from ..convert._callers import needs_raw_rows
from ..convert._native import adapted
from ..convert._parse import parse
from ..data._rows import Rows
from ..data._saving import saved_by_name
from ..privacy._routing import handing_on
from ._warm_steps import goes_on


@saved_by_name
class Pipeline(pipeline.Pipeline):
    """A scikit-learn Pipeline that keeps safe what its classifier needs.

    It trains the same model as scikit-learn's own, and differs in three ways. It hands
    `groups` to all its private steps. It copies the rows if a step with ``copy=False``
    would overwrite those that are to be attacked. And if a warm start is refused, it puts
    the earlier steps back as they were.

    Parameters
    ----------
    steps : list of (str, estimator)
        As in :class:`sklearn.pipeline.Pipeline`. Before an adversarial classifier,
        those that read a mutable column must be ones that the scorer can follow.
    transform_input : list of str, default=None
        As in scikit-learn.
    memory : str or joblib.Memory, default=None
        Where to cache fitted transformers.
    verbose : bool, default=False
        Whether to print the time that each step takes.

    See Also
    --------
    make_pipeline : Names the steps itself.
    RobustMLPClassifier : The classifier that attacks the raw rows.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skpca_robust import PCAProjector, Pipeline, RobustMLPClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> mlp = RobustMLPClassifier(
    ...     adversarial=True, attack="fast", max_epochs=20, random_state=0
    ... )
    >>> pipe = Pipeline([("pca", PCAProjector(16)), ("mlp", mlp)]).fit(X / 16, y)
    >>> pipe.score(X / 16, y) > 0.85
    True
    """

    steps: list[tuple[str, Any]]
    # Its steps ask for the groups, and not the pipeline itself.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def fit(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> Self:
        """Fit each step in turn.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The raw rows. `eps` and `bounds` are measured on these.
        y : array-like of shape (n_samples,), default=None
            The targets.
        groups : array-like of shape (n_samples,), default=None
            The id of each row's person. Every private step gets them, however deep it
            lies, so that the guarantee is for all the rows of one person.
        **params : dict
            Fit parameters of the steps, as in scikit-learn.

        Returns
        -------
        self
            The fitted pipeline.
        """
        parts = [step.estimator for step in parse(self).walk()]
        works_in_place = any(getattr(part, "copy", True) is False for part in parts)
        needs_copy = works_in_place and any(map(needs_raw_rows, parts))
        warm = {id(part): part for part in parts if goes_on(part)}
        earlier = deepcopy(self.steps, warm) if warm else None
        try:
            with handing_on(groups, self) as handed:
                rows = Rows.of(X).copy() if needs_copy else X
                return super().fit(rows, y, **handed, **params)
        except ValueError:
            self.steps = earlier or self.steps
            raise

    @available_if(lambda self: hasattr(super(), "fit_transform"))
    def fit_transform(
        self, X: Any, y: Any = None, groups: Any = None, **params: Any
    ) -> Any:
        """Fit each step in turn, and return the last one's output.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The raw rows.
        y : array-like of shape (n_samples,), default=None
            The targets.
        groups : array-like of shape (n_samples,), default=None
            As in :meth:`fit`.
        **params : dict
            Fit parameters of the steps, as in scikit-learn.

        Returns
        -------
        array-like of shape (n_samples, n_features_out)
            The transformed rows. No guarantee covers them.
        """
        with handing_on(groups, self) as handed:
            return super().fit_transform(X, y, **handed, **params)


def make_pipeline(
    *steps: Any,
    memory: Any = None,
    transform_input: list[str] | None = None,
    verbose: bool = False,
) -> Pipeline:
    """Build a :class:`Pipeline`, naming each step after its class.

    Parameters
    ----------
    *steps : estimators
        The steps, in order. The last may be a native ``Booster``, which `fit` leaves as
        it is.
    memory : str or joblib.Memory, default=None
        Where to cache fitted transformers.
    transform_input : list of str, default=None
        As in scikit-learn.
    verbose : bool, default=False
        Whether to print the time that each step takes.

    Returns
    -------
    Pipeline
        The unfitted pipeline.

    See Also
    --------
    Pipeline : Takes named steps.

    Examples
    --------
    >>> from skpca_robust import PCAProjector, RobustMLPClassifier, make_pipeline
    >>> list(make_pipeline(PCAProjector(16), RobustMLPClassifier()).named_steps)
    ['pcaprojector', 'robustmlpclassifier']
    """
    named = pipeline.make_pipeline(*steps[:-1], *map(adapted, steps[-1:])).steps
    return Pipeline(
        named, memory=memory, transform_input=transform_input, verbose=verbose
    )
