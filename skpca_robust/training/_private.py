"""The differentially private classifier."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..convert._recoding import original_labels
from ..data._frames import is_frame
from ..data._labels import check_labels
from ..data._matrices import check_rows, dense, float_dtype, record_columns
from ..data._params import RandomState, check_count, check_size
from ..data._people import People
from ..data._rows import Rows
from ..data._saving import saved_by_name
from ..data._tensors import to_tensor
from ..mechanisms._composition import calibrate, check_accountable
from ..mechanisms._curation import check_public_threat
from ..mechanisms._events import Event, Training
from ..mechanisms._samplers import Sampler, check_sampler, noise_generator
from ..mechanisms._step import (
    PrivateStep,
    check_budget,
    empty_guarantees,
    warn_of,
)
from ..mechanisms._sums import NoisySums
from ..threat._fields import as_list
from ..threat._threat import Threat
from ._base import BaseNetworkClassifier, converted
from ._large_rows import LargeRows
from ._mlp import MLP
from ._private_attack import private_attack
from ._private_queries import (
    balanced_weights,
    calibrate_probabilities,
    calibrating_steps,
    counting_steps,
)
from ._private_training import NoisyGradient, train_privately
from ._shifts import check_image_shape, shifted_features
from ._split import ClassWeight, class_weight_of_rows
from ._updates import check_decay
from ._upstream import Upstream

_CPU = torch.device("cpu")


@converted
@saved_by_name
class DPMLPClassifier(BaseNetworkClassifier, PrivateStep):
    """A ReLU network trained with differentially private gradient descent.

    Every fitted attribute is (`epsilon`, `delta`)-differentially private, where
    neighbouring data sets differ by replacing one row and their size is public. That
    takes about twice the noise of the add-or-remove guarantee that most papers quote.
    Give `fit` the `groups`, and a person with all their rows takes a row's place.
    It needs the ``dp`` extra. See :doc:`/differential_privacy`.

    To tune it, use :class:`DPGridSearch`. The defaults suit a few dozen columns of about
    unit size, as :class:`DPPCA` gives for pixels in [0, 1], or with ``standardize=True``.
    If many rows have values beyond ±100, an unseeded fit is refused, at no cost in privacy.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256,)
        The width of each ReLU layer. ``()`` gives logistic regression.
    epsilon : float, default=1.0
        The privacy budget of one `fit`. No more than 300 is ever spent.
    delta : float, default=1e-6
        The budget's delta: well below 1/n, and at least 1e-12 and ``2e-16 * n_steps``.
    classes : collection of labels or None, default=None
        The labels that could occur, from public knowledge. They must be given, unless
        the fit is seeded, and so not private anyway: then None reads them from `y`.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes; only their ratios count. "balanced" spends one step in 25
        on counting the classes. A dict must come from public knowledge.
    threat : Threat or None, default=None
        The attacker to train against, at the pipeline's input and at no cost in privacy.
        It is saved with the model, so take its units and bounds from public knowledge.
    attack_steps : int, default=2
        The number of Frank-Wolfe steps in each row's attack.
    sampling_rate : float, default=0.05
        The chance that a row, or with `groups` a person, is in a step's batch.
    n_steps : int, default=300
        The number of steps, at most 1e7. From 50 on, about one in 20 calibrates the
        probabilities.
    max_grad_norm : float, default=4.0
        The Euclidean norm that each row's gradient is clipped to.
    learning_rate : float, default=0.04
        Adam's peak learning rate. It is reached after a twentieth of the steps, and
        falls to 0 by the last.
    weight_decay : float, default=0.1
        Each step shrinks the weights by this times its learning rate, so that old noise
        fades.
    image_shape : (height, width), (height, width, channels) or None, default=None
        The shape of a row at the pipeline's input, if it is an image whose class survives
        a shift by one pixel. Shifted copies then join the row inside its one clipped
        gradient, at no cost in privacy. A fit takes about three times as long. Up to
        four channels may come first instead, if the image is wider than four.
    sampler : {"numpy", "opendp"}, default="numpy"
        Who draws the batches and the noise. "opendp" needs the extra of that name, takes
        no seed, and is slow on a large network.
    random_state : int, RandomState or None, default=None
        Seeds the batches and the noise, for tests. Leave it None for a real release:
        they then come from fresh entropy, whatever the global seeds.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coefs_, intercepts_ : list of ndarray
        The weights and biases of each layer.
    bottleneck_ : None
        This network has no bottleneck.
    noise_multiplier_ : float
        The noise on a step's sum of gradients, as a multiple of `max_grad_norm`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    DPPCA : A private projection to put before it.
    set_privacy_budget : Share one budget among a pipeline's steps.
    privacy_report : What a whole fitted pipeline guarantees.
    RobustMLPClassifier : The same network without privacy.

    References
    ----------
    M. Abadi, A. Chu, I. Goodfellow, H. B. McMahan, I. Mironov, K. Talwar and L. Zhang,
    "Deep learning with differential privacy", CCS, 2016.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from skpca_robust import DPMLPClassifier
    >>> X, y = make_blobs(2000, centers=[[-2, 0], [2, 0]], random_state=0)
    >>> mlp = DPMLPClassifier(epsilon=1, classes=[0, 1]).fit(X, y)
    >>> round(mlp.noise_multiplier_, 1), mlp.score(X, y) > 0.9
    (7.3, True)
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (256,),
        *,
        epsilon: float = 1.0,
        delta: float = 1e-6,
        classes: ArrayLike | Collection[Any] | None = None,
        class_weight: ClassWeight = None,
        threat: Threat | None = None,
        attack_steps: int = 2,
        sampling_rate: float = 0.05,
        n_steps: int = 300,
        max_grad_norm: float = 4.0,
        learning_rate: float = 0.04,
        weight_decay: float = 0.1,
        image_shape: Sequence[int] | None = None,
        sampler: str = "numpy",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.epsilon = epsilon
        self.delta = delta
        self.classes = classes
        self.class_weight = class_weight
        self.threat = threat
        self.attack_steps = attack_steps
        self.sampling_rate = sampling_rate
        self.n_steps = n_steps
        self.max_grad_norm = max_grad_norm
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.image_shape = image_shape
        self.sampler = sampler
        self.random_state = random_state
        self.verbose = verbose

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Spend the budget, and train the network.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels.
        groups : array-like of shape (n_samples,), default=None
            The id of each row's person, as text or numbers. The guarantee is then for all
            the rows of one person, who counts as one row does. No id is kept.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._check_params()
        epsilon, delta = float(self.epsilon), float(self.delta)
        if is_frame(X) and Rows(X).text():
            raise ValueError(
                "X has columns of text. Put a SchemaEncoder before this classifier: an "
                "encoder that learns its categories is not private."
            )
        rows = check_rows(X)
        classes, labels = self._encode(check_labels(y, rows))
        people = People.of(groups, len(labels))
        warn_of(empty_guarantees(epsilon, delta, people.count, people.unit))
        features = to_tensor(dense(rows, float_dtype(rows)), _CPU)

        run = self._event(epsilon, delta)
        # The first weights show through the last, so they get a generator of their own.
        for_weights, for_count = noise_generator(self.random_state).spawn(2)
        seed = int(for_weights.integers(2**32))
        sums = NoisySums(run, Sampler.of(self.sampler, self.random_state))
        large = LargeRows(
            features, NoisySums(run, replace(sums.sampler, rng=for_count)), people
        )
        sizes = [rows.shape[1], *self._hidden_sizes(), len(classes)]
        network = MLP.random(sizes, 1, torch.Generator().manual_seed(seed))
        if not self._hidden_sizes():
            # There is no symmetry to break, and noisy steps are slow to undo a draw.
            network.layers[0][0].data.zero_()
        attack, shifts = None, NoisyGradient.shifts
        if self._needs_raw_rows:
            upstream = Upstream.of(self, X, rows)
            if self._is_adversarial:
                adversary = self._adversary(upstream, classes, _CPU)
                check_public_threat(
                    adversary.preprocessing.threat, upstream.table, people
                )
                attack = private_attack(
                    adversary, network, upstream.table, features, self.attack_steps
                )
            if self.image_shape is not None:
                shifts = shifted_features(upstream, self.image_shape)
        weights, n_steps = self._class_weights(classes, labels, people, sums)
        examples = features, to_tensor(labels, _CPU, torch.int64)
        gradient = NoisyGradient(
            network,
            *examples,
            people,
            sums,
            float(self.max_grad_norm),
            attack,
            large,
            None if self.class_weight is None else weights,
            shifts,
        )
        n_steps = run.n_steps - n_steps - calibrating_steps(run.n_steps)
        rates = float(self.learning_rate), float(self.weight_decay)
        train_privately(network, gradient, n_steps, *rates, self.verbose)
        large.check()
        calibrate_probabilities(network, *examples, weights, people, sums)
        self._keep(network, classes)
        self.noise_multiplier_ = run.noise_multiplier
        self._record(people, sums.sampler.is_seeded, self.classes is None)
        record_columns(self, X, rows)
        return self

    def _class_weights(
        self, classes: np.ndarray, labels: np.ndarray, people: People, sums: NoisySums
    ) -> tuple[torch.Tensor, int]:
        """Return each class's weight, at most 1, and how many steps that took."""
        if isinstance(self.class_weight, str):
            weights = balanced_weights(labels, len(classes), people, sums)
            return to_tensor(weights, _CPU), counting_steps(sums.run.n_steps)
        weights = class_weight_of_rows(
            self.class_weight, classes, np.ones(len(classes))
        )
        return to_tensor(weights / weights.max(), _CPU), 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        added = {"class_weight": None, "sampler": "numpy", "image_shape": None}
        super().__setstate__(added | {"weight_decay": 0.0} | state)

    @property
    def _needs_raw_rows(self) -> bool:
        return self._is_adversarial or self.image_shape is not None

    def _check_private(self) -> None:
        is_seeded = self.random_state is not None and self.sampler != "opendp"
        for setting, labels in self._named_labels().items():
            if len(set(labels)) < len(labels):
                raise ValueError(
                    f"{setting} repeats a label, as y does, and would be saved with the "
                    "model. List each label that could occur once, from public knowledge."
                )
        if self.classes is None and not is_seeded:
            raise ValueError(
                "DPMLPClassifier needs classes: read from y, a rare label would betray its "
                "row. Pass the labels that could occur, from public knowledge."
            )

    def _mechanism(self, delta: float) -> type:
        check_accountable(delta, self._schedule()[1])
        return Training

    def _event(
        self, epsilon: float, delta: float, beside: tuple[Event, ...] = ()
    ) -> Training:
        return calibrate(epsilon, delta, *self._schedule(), beside)

    def _zeroed_event(self, epsilon: float, delta: float, n_units: int) -> Training:
        return self._event(epsilon, delta)

    def _encode(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted classes, and each label's position among them."""
        classes = np.unique(y if self.classes is None else self._classes())
        if len(classes) < 2:
            name = "y" if self.classes is None else "classes"
            raise ValueError(
                f"{name} has one class or none, {classes.tolist()}. Give classes a list "
                "of two or more labels."
            )
        codes = np.arange(len(classes))
        is_recoded = (
            classes.tolist() == original_labels(codes).tolist() != codes.tolist()
        )
        if is_recoded and np.isin(y, codes).all():
            return codes, y
        if not np.isin(y, classes).all():
            raise ValueError(
                f"y has labels that are not in classes, {classes.tolist()}. List every "
                "possible label, spelt as in y. Inside cross_val_predict or an ensemble, "
                "list only those that occur."
            )
        return classes, np.searchsorted(classes, y)

    def _classes(self) -> np.ndarray:
        # NumPy takes a set for one object.
        classes = np.asarray(self.classes)
        return classes if classes.ndim else np.asarray(as_list(self.classes))

    def _named_labels(self) -> dict[str, list[Any]]:
        weighted = self.class_weight if isinstance(self.class_weight, Mapping) else ()
        named = {
            "classes": self._classes().ravel().tolist(),
            "class_weight": [*weighted],
        }
        return super()._named_labels() | named

    def _schedule(self) -> tuple[float, int]:
        check_size(self.sampling_rate, "sampling_rate")
        if self.sampling_rate > 1:
            raise ValueError(
                f"sampling_rate is a chance, at most 1; got {self.sampling_rate}. For a "
                "batch size, divide it by the number of rows."
            )
        check_count(self.n_steps, "n_steps")
        return float(self.sampling_rate), int(self.n_steps)

    def _check_params(self) -> None:
        for size in self._hidden_sizes():
            check_count(size, "hidden_layer_sizes")
        check_budget(self.epsilon, self.delta)
        check_accountable(self.delta, self._schedule()[1])
        if self._is_adversarial:
            self._threat()
        check_count(self.attack_steps, "attack_steps")
        check_size(self.max_grad_norm, "max_grad_norm")
        if not 1e-4 <= self.max_grad_norm <= 1e8:
            raise ValueError(
                "max_grad_norm must be between 1e-4 and 1e8, where float32 clips "
                f"soundly; got {self.max_grad_norm}. Rescale X instead."
            )
        check_size(self.learning_rate, "learning_rate")
        check_size(self.weight_decay, "weight_decay", zero=True)
        check_decay(self.learning_rate, self.weight_decay)
        check_image_shape(self.image_shape)
        check_sampler(self.sampler, ("numpy", "opendp"))
        is_balanced = (
            isinstance(self.class_weight, str) and self.class_weight == "balanced"
        )
        if not (is_balanced or isinstance(self.class_weight, Mapping | None)):
            raise ValueError(
                "class_weight must be a dict, 'balanced' or None, got "
                f"{self.class_weight!r}."
            )
        if is_balanced and self.n_steps < 2:
            raise ValueError(
                "class_weight='balanced' takes a step. Raise n_steps above 1."
            )
        self._check_private()
