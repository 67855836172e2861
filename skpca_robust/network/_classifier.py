"""The neural network classifier."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_scalar
from sklearn.utils.class_weight import compute_class_weight

from .._evasion._frank_wolfe import FrankWolfe
from .._evasion._pgd import PGD
from .._geometry._ball import Ball
from .._geometry._box import Norms, Radii, check_budgets, check_limits
from .._geometry._device import check_device, seeded_globally, to_tensor
from .._geometry._norms import BALLS
from .._utils._columns import Bounds, PerFeature
from .._utils._labels import check_labels
from .._utils._params import RandomState, check_count, check_flag, check_size, draw_seed
from .._utils._rows import check_rows, dense, record_columns
from ._base import BaseNetworkClassifier
from ._mlp import MLP
from ._training import Task, hold_out, train
from ._upstream import Upstream
from ._user_module import UserModule, prepare


class RobustMLPClassifier(BaseNetworkClassifier):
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
    attack : {"pgd", "fast"}, default="pgd"
        The attack to train on. "fast" takes two Frank-Wolfe steps from the clean
        row. PGD picks the best epoch either way.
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
        attack: str = "pgd",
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
        self.attack = attack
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A saved model may lack parameters, which then take their defaults.
        super().__setstate__(vars(RobustMLPClassifier()) | state)

    @torch.inference_mode(False)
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
        adversary = None
        if self.adversarial:
            adversary = self._adversary(X, rows, features, upstream)
        seed = draw_seed(self.random_state)
        generator = torch.Generator(device).manual_seed(seed)
        pgd = PGD(generator, self.attack_steps, self._step_sizes())
        task = Task(
            features,
            to_tensor(labels, device, torch.int64),
            self._class_weight(classes, y, device),
            adversary,
            FrankWolfe() if self.attack == "fast" else pgd,
            pgd,
        )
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
        self._keep(network, classes, adversary)
        record_columns(self, X, rows)
        return self

    def _step_sizes(self) -> dict[type[Ball], float]:
        if self.attack_step_size is None:
            return {}
        balls = [BALLS[norm] for norm, _ in check_budgets(self.norm, self.eps)]
        sizes = np.atleast_1d(self.attack_step_size).tolist()
        if len(sizes) != len(balls):
            raise ValueError("Give one attack_step_size for each norm, or None.")
        for size in sizes:
            check_size(size, "attack_step_size")
        return dict(zip(balls, sizes, strict=True))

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
        check_budgets(self.norm, self.eps)
        self._step_sizes()
        if self.attack not in ("pgd", "fast"):
            raise ValueError(f"attack must be 'pgd' or 'fast', got {self.attack!r}.")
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

    def _network(
        self, features: torch.Tensor, n_classes: int, generator: torch.Generator
    ) -> torch.nn.Module:
        if self.module is not None:
            return prepare(self.module, features, n_classes)
        bottleneck = [] if self.bottleneck is None else [self.bottleneck]
        sizes = [features.shape[1], *bottleneck, *self._hidden_sizes(), n_classes]
        return MLP.random(sizes, 1 + len(bottleneck), generator)
