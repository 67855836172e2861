"""Differentially private PCA."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import linalg

from ..data._columns import Bounds, Columns, PlainSettings
from ..data._matrices import (
    Matrix,
    check_finite,
    check_rows,
    record_columns,
    row_blocks,
)
from ..data._params import RandomState, check_flag, check_size
from ..data._people import People
from ..data._saving import saved_by_name
from ..mechanisms._accounting import SharedAccountant
from ..mechanisms._curation import check_assumed, check_not_read, clipping_warnings
from ..mechanisms._denoise import variance_shares
from ..mechanisms._domain import (
    BoxDomain,
    Clipping,
    Domain,
    NormDomain,
    check_radius,
    domain_of,
)
from ..mechanisms._events import Event, Gaussian, Laplace, stored
from ..mechanisms._noise import Mechanism, gram_sensitivity
from ..mechanisms._preparation import MEAN_SHARE, Budgets, prepare
from ..mechanisms._samplers import Sampler, check_sampler
from ..mechanisms._step import (
    PrivateStep,
    Spend,
    check_budget,
    empty_guarantees,
    one_shot,
    warn_of,
)
from ._base import BasePCA
from ._spectrum import check_gram_side, decompose, gram_matrix, is_ratio

_ALL_NOISE = (
    "The components are mostly noise: no eigenvalue stands clear of what the noise "
    "alone would give. Use more rows, fewer columns, a larger epsilon, or a tighter "
    "data_norm, such as 'auto'."
)
_HIDDEN_SCALES = (
    "Noise hid the standard deviation of most columns, so they are not standardised. "
    "Use tighter bounds, more rows or a larger epsilon."
)


@saved_by_name
class DPPCA(BasePCA, PrivateStep, SharedAccountant, PlainSettings):
    """PCA that adds noise to the Gram matrix before decomposing it.

    Every fitted attribute is (`epsilon`, `delta`)-differentially private, where
    neighbouring data sets differ by replacing one row and their size is public.
    Give `fit` the `groups`, and a person with all their rows takes a row's place.
    The guarantee does not cover transformed rows, an ordinary classifier trained on
    them, a search's choice, or a `random_state` that others can read. See
    :doc:`/differential_privacy`.

    Parameters
    ----------
    n_components : int, float or None, default=None
        As in :class:`PCAProjector`. A ratio is applied to the noised spectrum, and
        needs `center` or `standardize`.
    epsilon : float, default=1.0
        The privacy budget of one `fit`, with all that it estimates on the way.
    delta : float, default=1e-6
        Above 0, the analytic Gaussian mechanism is used. With 0, it is the
        Laplace mechanism, which needs far more noise.
    bounds : (low, high), dict or None, default=None
        The range that training rows are clipped to. Each side is a number, one
        number a column, or a mapping from column names. Never read it off the data.
        None assumes that they lie in [0, 1], and refuses any that do not.
    data_norm : float, "auto" or None, default=None
        If given, training rows are scaled down to this Euclidean norm instead, and
        `bounds` is not used. A tight value means much less noise. "auto" finds one
        privately: the median norm, or a higher quantile where noise is slight.
    center : bool, default=False
        Whether to subtract a noised mean, which takes a tenth of the budget.
    standardize : bool, default=False
        Whether to subtract each column's noised mean, whatever `center` says, and
        divide by its noised standard deviation. That takes half the budget. It needs
        `bounds`, which may be loose. `data_norm` then applies to the standardised
        rows, and None means "auto".
    reconstruct : bool, default=False
        Whether `transform` maps back to the input space.
    sampler : {"numpy", "opendp", "diffprivlib"}, default="numpy"
        Who draws the noise. Only OpenDP's is safe against floating-point attacks; it
        is slower, and ignores `random_state`. The last two need the extra of
        their name.
    accountant : diffprivlib.BudgetAccountant or None, default=None
        Is charged for each `fit`, by this estimator and by its clones. A copy in
        another process, or from a pickle, refuses to fit. With None nothing is
        charged, not even diffprivlib's default accountant.
    random_state : int, RandomState or None, default=None
        Seeds the noise, for tests. Leave it None for a real release: the noise
        then comes from fresh entropy, whatever NumPy's global seed.

    Attributes
    ----------
    components_, n_components_, mean_, n_samples_ : ndarray or int
        As in :class:`PCAProjector`. The components apply to ``(X - mean_) / scale_``.
        With `groups`, `n_samples_` is the number of people.
    scale_ : ndarray of shape (n_features,)
        The noised standard deviations with `standardize`, and otherwise ones.
    data_norm_ : float
        The largest norm that a row could have in the Gram matrix.
    explained_variance_ : ndarray of shape (n_components,)
        The noised eigenvalues, at least 0, divided by ``n_samples_ - 1``. Noise
        inflates the leading ones.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        An estimate of each component's share of the clipped rows' variance, with
        that inflation taken out. With no mean, it is of their second moment about 0.
    noise_scale_ : float
        The scale of the noise on the diagonal of the Gram matrix: sigma for the
        Gaussian mechanism, and b for the Laplace one.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    PCAProjector : The same without noise.
    DPMLPClassifier : A private classifier to put behind it.
    privacy_report : What a whole fitted pipeline guarantees.

    References
    ----------
    C. Dwork, K. Talwar, A. Thakurta and L. Zhang, "Analyze Gauss: optimal bounds for
    privacy-preserving principal component analysis", STOC, 2014.

    B. Balle and Y.-X. Wang, "Improving the Gaussian mechanism for differential
    privacy: analytical calibration and optimal denoising", ICML, 2018.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skpca_robust import DPPCA
    >>> pca = DPPCA(5, epsilon=1, delta=1e-5, data_norm=5).fit(load_digits().data / 16)
    >>> pca.components_.shape, round(pca.noise_scale_)
    ((5, 64), 132)
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        epsilon: float = 1.0,
        delta: float = 1e-6,
        bounds: Bounds | None = None,
        data_norm: float | str | None = None,
        center: bool = False,
        standardize: bool = False,
        reconstruct: bool = False,
        sampler: str = "numpy",
        accountant: Any = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds
        self.data_norm = data_norm
        self.center = center
        self.standardize = standardize
        self.reconstruct = reconstruct
        self.sampler = sampler
        self.accountant = accountant
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Spend the budget, and find noised components of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, with at most 10,000 columns.
        y : None
            Ignored.
        groups : array-like of shape (n_samples,), default=None
            The id of each row's person, as text or numbers. The guarantee is then for all
            the rows of one person, who counts as one row does. No id is kept.

        Returns
        -------
        self
            The fitted projector.
        """
        self._check_privacy_params()
        self._check_budget(self.epsilon, self.delta)
        rows = check_rows(X, finite=False)
        people, n_features = People.of(groups, rows.shape[0]), rows.shape[1]
        self._check_params(n_features, people.count)
        check_gram_side(n_features, "Use fewer columns, or a RandomProjector first.")
        check_finite(rows)
        columns = Columns.of(X, rows)
        domain = self._domain(columns)
        warn_of(empty_guarantees(self.epsilon, self.delta, people.count, people.unit))
        if isinstance(domain, BoxDomain) and self.bounds is None:
            check_assumed(rows, columns, domain)
        elif isinstance(domain, BoxDomain) and self.random_state is None:
            check_not_read(rows, people, columns, domain)
        warn_of(clipping_warnings(rows, people, columns, domain))
        self._spend(self.epsilon, self.delta)
        noise_warnings = self._release(rows, people, domain)
        record_columns(self, X, rows)
        warn_of(noise_warnings)
        return self

    def _restore(self, scores: np.ndarray) -> np.ndarray:
        return scores @ (self.components_ * self.scale_) + self.mean_

    def _project(self, block: np.ndarray, components: np.ndarray) -> np.ndarray:
        if (self.scale_ == 1).all():
            return super()._project(block, components)
        scores = (block - self.mean_) / self.scale_ @ self.components_.T
        if self.reconstruct:
            return scores @ self.components_ * self.scale_ + self.mean_
        return scores

    def _release(
        self, rows: Matrix, people: People, domain: Domain | None
    ) -> list[str]:
        """Set the fitted attributes. Return warnings, drawn from noised values alone."""
        n_samples, n_features = people.count, rows.shape[1]
        sampler = Sampler.of(self.sampler, self.random_state)
        budgets = self._budgets(self.epsilon, self.delta, n_samples, sampler)
        moments, clipping = prepare(rows, people, domain, budgets, self.data_norm)
        mechanism = budgets.gram
        sensitivity = gram_sensitivity(n_features, clipping.radius, mechanism.order)
        blocks = (people.weighted(clipping(b), s, 0.5) for s, b in row_blocks(rows))
        gram = mechanism.perturb_gram(gram_matrix(blocks, n_features), sensitivity)

        shares, is_all_noise = variance_shares(
            linalg.eigvalsh(gram, lower=False)[::-1],
            mechanism.gram_deviation(sensitivity),
            n_samples * moments.squared_error,
        )
        count = self.n_components
        if count is not None and not isinstance(count, Integral):
            count = int(np.searchsorted(np.cumsum(shares), count)) + 1
        spectrum = decompose(gram, count, min(n_samples, n_features))
        ratios = shares[: len(spectrum.components)]
        self._keep(spectrum._replace(ratios=ratios), clipping.mean, n_samples)
        self.scale_, self.data_norm_ = clipping.scale, clipping.radius
        self.noise_scale_ = mechanism.scale(sensitivity)
        self._record(people, sampler.is_seeded)
        # Standardising alone asks nothing of the components.
        is_all_noise &= not (self.standardize and len(ratios) == n_features)
        return [_ALL_NOISE] * is_all_noise + [_HIDDEN_SCALES] * moments.is_hidden

    def _mechanism(self, delta: float) -> type:
        return Gaussian if self.delta and delta else Laplace

    def _event(
        self, epsilon: float, delta: float, beside: tuple[Event, ...] = ()
    ) -> Event:
        return one_shot(epsilon, delta)

    def _zeroed_event(self, epsilon: float, delta: float, n_units: int) -> Event:
        return self._budgets(epsilon, delta, n_units).zeroed_event(delta)

    def _budgets(
        self, epsilon: float, delta: float, n_units: int, sampler: Sampler | None = None
    ) -> Budgets:
        return Budgets.of(
            (float(epsilon), float(delta), sampler or Sampler.of("numpy", None)),
            n_units,
            center=self.center,
            standardize=self.standardize,
            data_norm=self.data_norm,
        )

    def _domain(self, columns: Columns) -> Domain | None:
        """Return the public set that raw rows are clipped to, if there is one."""
        bounds = (0, 1) if self.bounds is None else self.bounds
        if self.standardize:
            return domain_of(columns, bounds, None)
        if isinstance(self.data_norm, str):
            return None
        return domain_of(columns, bounds, self.data_norm)

    def _clipping(self) -> Clipping:
        """Return the way that the fit took rows into the Gram matrix."""
        names = getattr(self, "feature_names_in_", ())
        domain = self._domain(Columns(self.n_features_in_, names))
        clipping = Clipping(domain, self.mean_, self.scale_)
        if self.standardize or domain is None:
            return replace(clipping, ball=NormDomain(self.data_norm_, len(self.mean_)))
        return clipping

    def _check_privacy_params(self) -> None:
        check_budget(self.epsilon, self.delta)
        check_flag(self.standardize, "standardize")
        if isinstance(self.data_norm, str):
            if self.data_norm != "auto":
                raise ValueError(
                    f"data_norm must be a number, 'auto' or None, got {self.data_norm!r}."
                )
        elif self.data_norm is not None:
            check_size(self.data_norm, "data_norm")
            check_radius(self.data_norm, "data_norm")
        check_sampler(self.sampler, ("numpy", "opendp", "diffprivlib"))
        is_share = is_ratio(self.n_components) and 0 < self.n_components < 1  # type: ignore[operator]
        if is_share and not (self.center or self.standardize):
            raise ValueError(
                f"n_components={self.n_components} is a share of the variance about the "
                "mean, so it needs a mean. Set center=True, or give a count."
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in what a model saved without `standardize` or `zeroed_events` lacks."""
        super().__setstate__({"standardize": False} | state)
        if "components_" in state and "scale_" not in state:
            self.scale_ = np.ones(self.n_features_in_)
            share = 1 - MEAN_SHARE if self.mean_.any() else 1
            sampler = Sampler.of("numpy", self.random_state)
            noise = Mechanism.of(share * self.epsilon, share * self.delta, sampler)
            unit = noise.scale(gram_sensitivity(self.n_features_in_, 1, noise.order))
            self.data_norm_ = (self.noise_scale_ / unit) ** 0.5
            self._record(People(self.n_samples_), sampler.is_seeded)
            self._spent["zeroed_events"] = None
        if hasattr(self, "_spent") and not self._spent.get("zeroed_events"):
            self._spent = self._spent | {"zeroed_events": self._past_zeroed_events()}

    def _past_zeroed_events(self) -> list[Any] | None:
        """Derive them from the settings, if the fit's noise shows that it had these."""
        spend = Spend(**self._spent)
        budgets = self._budgets(spend.epsilon, spend.delta, spend.n_samples)
        gram = budgets.gram
        sensitivity = gram_sensitivity(self.n_features_in_, self.data_norm_, gram.order)
        if not math.isclose(gram.scale(sensitivity), self.noise_scale_):
            return None
        return stored((budgets.zeroed_event(spend.delta),))
