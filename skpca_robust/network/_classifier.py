"""The neural network classifier."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.class_weight import compute_class_weight

from .._geometry._box import Norms, Radii, Threat, check_budgets, check_limits
from .._geometry._device import check_device, seeded_globally, to_tensor
from .._model._logits import Logits
from .._model._network import FittedNetwork
from .._steps._affine import Affine
from .._utils._columns import Bounds, Columns, PerFeature, PlainSettings
from .._utils._labels import check_labels
from .._utils._params import RandomState, check_count, check_flag, check_size, draw_seed
from .._utils._rows import Rows, check_rows, dense, record_columns, row_blocks
from ._adversary import Adversary
from ._mlp import MLP
from ._training import Task, hold_out, train
from ._upstream import Upstream
from ._user_module import UserModule, prepare


class RobustMLPClassifier(ClassifierMixin, FittedNetwork, PlainSettings):
    """A ReLU network trained with Adam, optionally against PGD attacks.

    With ``adversarial=True`` and steps before it, put it in a
    :class:`skpca_robust.Pipeline`: `eps`, `bounds` and `feature_scale` then refer
    to the pipeline's input.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256,)
        The width of each ReLU layer. ``()`` gives logistic regression.
    bottleneck : int or None, default=None
        The width of a learned linear first layer, which has no ReLU.
    module : torch.nn.Module, callable or None, default=None
        A network to train in place of the MLP, or a function of no arguments that
        builds one. It takes flat float32 rows and returns a logit or probability
        for each class. An instance is copied, and starts from its own weights.
    adversarial : bool, default=False
        Whether to replace each batch with its PGD attack.
    norm : {"l1", "l2", "linf"} or tuple of those, default="linf"
        The norm of the attack. With several, each row gets the worst of them.
    eps : float or tuple of float, default=0.1
        The radius of the attack, one for each norm.
    bounds : (low, high), dict or None, default=(0, 1)
        The valid range of the input. Each side is a number, one number a column,
        or a mapping from column names; ``{column: (low, high)}`` works too.
    feature_scale : float, array-like, dict or None, default=None
        A perturbation is measured as ``delta / feature_scale``, and 0 freezes a
        feature. Columns that a mapping leaves out have scale 1.
    attack_steps : int, default=10
        The number of PGD steps, from a random start.
    attack_step_size : float, tuple of float or None, default=None
        The length of a step in each norm. None means ``2.5 * eps / attack_steps``.
    learning_rate : float, default=1e-3
        Adam's learning rate.
    batch_size : int, default=200
        The number of rows in a batch.
    max_epochs : int, default=100
        The most passes over the training rows.
    validation_size : float, int or None, default=0.1
        The fraction (rounded down) or count of rows held out to pick the best
        epoch: by accuracy, or by robust accuracy when adversarial, with ties going
        to the lower loss. With None, or a fraction that comes to under 10 rows, all
        rows train and the last epoch is kept.
    patience : int or None, default=10
        Stop this many epochs after the best one. None runs every epoch.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes, in the loss and in the validation scores.
    device : str, default="cpu"
        Where to train: "cpu" or "cuda". The fitted model lives on the CPU.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the split, the batches and the attack.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    coefs_, intercepts_ : list of ndarray
        The weights (n_in, n_out) and biases of each layer, with one output for
        each class. The bottleneck, if any, comes first. Absent with `module`.
    bottleneck_ : int or None
        The width of the bottleneck that was trained.
    module_ : torch.nn.Module
        The trained copy of `module`, if that was given.
    history_ : list of dict
        For each epoch, "train_loss"; with validation rows, "valid_loss" and
        "valid_accuracy"; when adversarial too, "valid_robust_accuracy". That comes
        from the training attack: report :class:`RobustnessScorer`'s figure instead.
    best_epoch_ : int
        The position in `history_` of the epoch that was kept.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skpca_robust import RobustMLPClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> mlp = RobustMLPClassifier((64,), max_epochs=30, random_state=0).fit(X / 16, y)
    >>> [weights.shape for weights in mlp.coefs_]
    [(64, 64), (64, 10)]
    >>> mlp.predict(X[:3] / 16)
    array([0, 1, 2])
    """

    __metadata_request__fit: ClassVar = {"upstream": True}

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (256,),
        *,
        bottleneck: int | None = None,
        module: UserModule | None = None,
        adversarial: bool = False,
        norm: Norms = "linf",
        eps: Radii = 0.1,
        bounds: Bounds | None = (0, 1),
        feature_scale: PerFeature | None = None,
        attack_steps: int = 10,
        attack_step_size: Radii | None = None,
        learning_rate: float = 1e-3,
        batch_size: int = 200,
        max_epochs: int = 100,
        validation_size: float | None = 0.1,
        patience: int | None = 10,
        class_weight: Mapping[Any, float] | str | None = None,
        device: str = "cpu",
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.bottleneck = bottleneck
        self.module = module
        self.adversarial = adversarial
        self.norm = norm
        self.eps = eps
        self.bounds = bounds
        self.feature_scale = feature_scale
        self.attack_steps = attack_steps
        self.attack_step_size = attack_step_size
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.validation_size = validation_size
        self.patience = patience
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, *, upstream: Upstream | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels.
        upstream : object, default=None
            The raw rows and the earlier steps, which :class:`Pipeline` supplies.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._check_params()
        device = check_device(self.device)
        rows = check_rows(X)
        y = check_labels(y, rows)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(
                f"y has one class, {classes.tolist()[0]!r}. Give rows of two or more."
            )
        features = to_tensor(dense(rows, np.float32), device)
        adversary, trained_through = None, None
        if self.adversarial:
            adversary, trained_through = self._adversary(X, rows, features, upstream)
        task = Task(
            features,
            to_tensor(labels, device, torch.int64),
            self._class_weight(classes, y, device),
            adversary,
        )

        seed = draw_seed(self.random_state)
        generator = torch.Generator(device).manual_seed(seed)
        with nullcontext() if self.module is None else seeded_globally(seed, device):
            network = self._network(features, len(classes), generator)
            self.history_, self.best_epoch_ = train(
                network,
                task,
                hold_out(labels, self.validation_size, seed),
                generator,
                learning_rate=float(self.learning_rate),
                batch_size=int(self.batch_size),
                max_epochs=self.max_epochs,
                patience=self.patience,
                verbose=self.verbose,
            )
        self._keep(network.cpu())
        self.classes_ = classes
        self._trained_through = trained_through
        record_columns(self, X, rows)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logits.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes, the second logit less the first.
        """
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return softmax(self._logits(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    def _logits(self, X: Any) -> np.ndarray:
        rows = check_rows(X, self)
        logits = np.empty((rows.shape[0], len(self.classes_)))
        for span, block in row_blocks(rows, width=2048):
            if hasattr(self, "module_"):
                with torch.no_grad():
                    logits[span] = Logits(self.module_)(torch.tensor(block)).numpy()
                continue
            n_linear = 1 if self.bottleneck_ is None else 2
            for depth, weight in enumerate(self.coefs_):
                block = block if depth < n_linear else np.maximum(block, 0)
                block = block @ weight + self.intercepts_[depth]
            logits[span] = block
        return logits

    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        return list(sizes) if np.ndim(sizes) else [sizes]  # type: ignore[arg-type, list-item]

    def _attacks(self) -> list[tuple[str, float, float]]:
        """Return the norm, the radius and the step size of each attack."""
        budgets = check_budgets(self.norm, self.eps)
        sizes: Any = self.attack_step_size
        if sizes is None:
            return [(norm, eps, 2.5 * eps / self.attack_steps) for norm, eps in budgets]
        sizes = np.atleast_1d(sizes).tolist()
        if len(sizes) != len(budgets):
            raise ValueError("Give one attack_step_size for each norm, or None.")
        for size in sizes:
            check_size(size, "attack_step_size")
        return [(*budget, size) for budget, size in zip(budgets, sizes, strict=True)]

    def _check_params(self) -> None:
        for size in self._hidden_sizes():
            check_count(size, "hidden_layer_sizes")
        for name in ("attack_steps", "batch_size", "max_epochs"):
            check_count(getattr(self, name), name)
        for name in ("bottleneck", "patience"):
            check_count(getattr(self, name), name, optional=True)
        check_flag(self.adversarial, "adversarial")
        check_size(self.learning_rate, "learning_rate")
        check_limits(self.bounds, self.feature_scale)
        self._attacks()
        if self.validation_size is not None:
            is_count = isinstance(self.validation_size, Integral)
            check_scalar(
                self.validation_size,
                "validation_size",
                Real,
                min_val=0,
                max_val=None if is_count else 1,
                include_boundaries="neither",
            )
        if self.module is not None and not callable(self.module):
            raise TypeError(
                f"module must be a torch module, or build one; got {self.module!r}."
            )
        if self.module is not None and self.bottleneck is not None:
            raise ValueError(
                "module replaces the MLP, bottleneck included. Set bottleneck=None, "
                "and put the layer in the module."
            )

    def _class_weight(
        self, classes: np.ndarray, y: np.ndarray, device: torch.device
    ) -> torch.Tensor | None:
        if self.class_weight is None:
            return None
        weights = compute_class_weight(self.class_weight, classes=classes, y=y)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(
                "class_weight must be finite, not negative, and not all 0."
            )
        return to_tensor(weights, device)

    def _adversary(
        self, X: Any, rows: Rows, features: torch.Tensor, upstream: Upstream | None
    ) -> tuple[Adversary, np.ndarray]:
        """Return the adversary, and the fingerprint of the map that it attacks."""
        raw, affine = rows, Affine.identity(rows.shape[1])
        if upstream is not None:
            X, (raw, affine) = upstream.X, upstream.resolve(rows)
        try:
            columns = Columns.of(X, raw)
            threat = Threat.resolve(columns, self.bounds, self.feature_scale)
            threat.check_inside(raw)
        except ValueError as error:
            if upstream is not None:
                raise
            raise ValueError(
                f"{error} If steps precede this classifier in a scikit-learn Pipeline, "
                "the fix is instead `from skpca_robust import Pipeline` (or "
                "make_pipeline), so that training attacks the raw input."
            ) from None
        if raw is not rows:
            features = to_tensor(dense(raw, np.float32), features.device)
        adversary = Adversary(
            features, affine, threat, self._attacks(), self.attack_steps
        )
        return adversary, affine.fingerprint()

    def _network(
        self, features: torch.Tensor, n_classes: int, generator: torch.Generator
    ) -> torch.nn.Module:
        if self.module is not None:
            return prepare(self.module, features, n_classes)
        bottleneck = [] if self.bottleneck is None else [self.bottleneck]
        sizes = [features.shape[1], *bottleneck, *self._hidden_sizes(), n_classes]
        return MLP(sizes, 1 + len(bottleneck), generator)

    def _keep(self, network: torch.nn.Module) -> None:
        for stale in ("module_", "coefs_", "intercepts_"):
            self.__dict__.pop(stale, None)
        self.bottleneck_ = self.bottleneck
        if isinstance(network, MLP):
            self.coefs_ = [
                weight.detach().numpy().copy() for weight, _ in network.layers
            ]
            self.intercepts_ = [
                bias.detach().numpy().copy() for _, bias in network.layers
            ]
        else:
            self.module_: Any = network.module

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
