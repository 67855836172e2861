"""The neural network classifier."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from skorch.callbacks import Callback

from ..data._columns import Bounds, PerFeature
from ..data._labels import check_labels, check_several
from ..data._matrices import Matrix, check_rows, record_columns
from ..data._params import RandomState, draw_seed
from ..data._saving import saved_by_name
from ..data._tensors import check_device, seeded_globally, to_tensor
from ..data._weights import check_sample_weight
from ..threat._threat import (
    DEFAULT_RADIUS,
    Norms,
    Radii,
    Threat,
    same,
    without_old_default,
)
from ._adversary import Adversary
from ._augment import Augment, Augmentation
from ._base import BaseNetworkClassifier, converted
from ._callbacks import with_callback_params
from ._checkpoint import load_checkpoint, save_checkpoint
from ._defaults import epoch_limits, prior_strength
from ._network import new_network, warm_network
from ._objective import TrainingObjective
from ._proof_penalty import ProofPenalty
from ._settings import attack_settings, check_settings, searches
from ._split import ClassWeight, merge_equal_rows, row_weights, split_rows
from ._training import Trainer, make_net
from ._units import Units
from ._updates import UpdateRule
from ._upstream import Upstream
from ._user_module import UserModule
from ._warm_steps import check_same_steps, goes_on, steps_before


@converted
@saved_by_name
class RobustMLPClassifier(BaseNetworkClassifier):
    """A ReLU network trained by gradient descent, optionally against attacks.

    In a pipeline, ours or scikit-learn's, it attacks the raw rows through the steps
    before it: `eps`, `bounds` and `feature_scale` refer to the pipeline's input. If its
    own columns are far from unit size, it standardises them for training, and folds that
    into its first layer.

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
    adversarial : bool or None, default=None
        Whether to replace each batch with its attack. None does so if a `threat` or any
        setting of the attack is given. False ignores those settings, and takes no threat.
    norm : {"l1", "l2", "linf"}, tuple of those or None, default=None
        Shorthand for ``Threat(norm=...)``. With several, each row gets the worst.
    eps : float, tuple of float or None, default=None
        Shorthand for ``Threat(eps=...)``: the radius at the pipeline's input.
    bounds : (low, high), dict or None, default=(0, 1)
        Shorthand for ``Threat(bounds=...)``.
    feature_scale : float, array-like, dict or None, default=None
        Shorthand for ``Threat(feature_scale=...)``.
    threat : Threat or None, default=None
        The attacker to train against, in place of the four arguments above.
    attack : {"pgd", "fast"} or None, default=None
        The attack to train on; None is "pgd". "fast" takes two Frank-Wolfe steps from
        the clean row. PGD picks the best epoch either way.
    attack_steps : int, default=10
        The number of PGD steps, from a random start.
    attack_step_size : float, tuple of float or None, default=None
        The length of a step in each norm. None means ``2.5 * eps / attack_steps``.
    loss : {"cross_entropy", "trades"}, default="cross_entropy"
        What adversarial training minimises: the cross-entropy of the attacked rows
        (Madry et al., 2018), or that of the clean rows plus `trades_weight` times the
        divergence between the two predictions (Zhang et al., 2019).
    trades_weight : float, default=6.0
        More gives up clean accuracy for robustness.
    warmup_epochs : int, default=0
        The first epochs of adversarial training, over which the radius grows evenly
        from 0. Validation has the full radius, and `patience` starts afterwards.
    proof_penalty : float, default=0.0
        Trades accuracy under attack for a tighter proof: each class is charged for the
        units that speak for it and lie near 0, within this share of the threat's reach.
        It takes one hidden layer. See :doc:`/proved_accuracy`.
    augment : callable or None, default=None
        ``augment(rows, rng) -> rows`` changes each training batch before its attack. It
        gets a copy of the pipeline's raw rows and a NumPy ``Generator``, and keeps
        their shape, order and container.
    alpha : float or "auto", default="auto"
        The strength of the L2 penalty on weights but not biases, on the scale of
        :class:`~sklearn.neural_network.MLPClassifier`. "auto" is a fixed prior, which
        holds a small table back and fades as the rows grow. It is 0 with a `module` or
        a `weight_decay`.
    weight_decay : float, default=0.0
        Each step shrinks the weights, but not the biases, by this times the learning
        rate, as in AdamW.
    solver : {"adam", "muon"}, default="adam"
        "muon" trains the weights of the hidden layers by Muon, and the rest by Adam.
    learning_rate : float, default=1e-3
        The learning rate, or the peak of the `schedule`.
    schedule : {"constant", "linear"}, default="constant"
        "linear" raises the rate over the first 5% of each `fit`, and lowers it to 0 at
        `max_epochs`. Set ``patience=None`` with it, so that it gets there.
    batch_size : int, default=200
        The number of rows in a batch.
    max_epochs : int or "auto", default="auto"
        The most passes over the training rows, in each call of `fit`. "auto" is 100, or
        as many as make 1,000 batches if that is more.
    validation_size : float, int or None, default=0.1
        The fraction (rounded down) or count of rows held out to pick the best epoch. No
        epoch within the first 100 batches is picked, unless it is the last. With None,
        or a fraction that comes to under 10 rows, all rows train and the last is kept.
    monitor : {"loss", "accuracy"}, default="loss"
        What picks the epoch: under attack, if training is adversarial. Ties in accuracy
        go to the lower loss.
    patience : int, "auto" or None, default="auto"
        Stop this many epochs after the best one. "auto" is 10, or as many as make 200
        batches if that is more. None runs every epoch.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes, in the loss and in the validation scores.
    warm_start : bool, default=False
        Whether `fit` goes on from the last one, and extends `history_`. It then also
        stores Adam's state, which makes a saved model four times as large. It is
        refused if a pipeline has refitted the steps before it, with another result.
    callbacks : list of skorch.callbacks.Callback, default=None
        Each `fit` runs copies of these. They may monitor any entry of `history_`.
        ``set_params(callbacks__name__setting=...)`` reaches one, as in skorch.
    device : str, default="cpu"
        Where to train: "cpu" or "cuda". The fitted model lives on the CPU.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the split, the batches and the attack. A warm start keeps
        the first fit's seed.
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
        from a short PGD: report :class:`RobustnessScorer`'s figure instead. Losses
        leave out the L2 penalty. Callbacks add their own entries.
    best_epoch_ : int
        The position in `history_` of the epoch that was kept.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    Threat : The attacker to train against.
    RobustnessScorer : Measures accuracy under a strong attack.
    sklearn.neural_network.MLPClassifier : The same network, without attacks.

    References
    ----------
    A. Madry, A. Makelov, L. Schmidt, D. Tsipras and A. Vladu, "Towards deep learning
    models resistant to adversarial attacks", ICLR, 2018.

    K. Jordan and others, "Muon: an optimizer for hidden layers in neural networks", 2024.

    H. Zhang, Y. Yu, J. Jiao, E. P. Xing, L. El Ghaoui and M. I. Jordan, "Theoretically
    principled trade-off between robustness and accuracy", ICML, 2019.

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
        adversarial: bool | None = None,
        norm: Norms | None = None,
        eps: Radii | None = None,
        bounds: Bounds | None = (0, 1),
        feature_scale: PerFeature | None = None,
        threat: Threat | None = None,
        attack: str | None = None,
        attack_steps: int = 10,
        attack_step_size: Radii | None = None,
        loss: str = "cross_entropy",
        trades_weight: float = 6.0,
        warmup_epochs: int = 0,
        proof_penalty: float = 0.0,
        augment: Augment | None = None,
        alpha: float | str = "auto",
        weight_decay: float = 0.0,
        solver: str = "adam",
        learning_rate: float = 1e-3,
        schedule: str = "constant",
        batch_size: int = 200,
        max_epochs: int | str = "auto",
        validation_size: float | None = 0.1,
        monitor: str = "loss",
        patience: int | str | None = "auto",
        class_weight: ClassWeight = None,
        warm_start: bool = False,
        callbacks: Sequence[Callback | tuple[str, Callback]] | None = None,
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
        self.threat = threat
        self.attack = attack
        self.attack_steps = attack_steps
        self.attack_step_size = attack_step_size
        self.loss = loss
        self.trades_weight = trades_weight
        self.warmup_epochs = warmup_epochs
        self.proof_penalty = proof_penalty
        self.augment = augment
        self.alpha = alpha
        self.weight_decay = weight_decay
        self.solver = solver
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.validation_size = validation_size
        self.monitor = monitor
        self.patience = patience
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "monitor" not in state:
            # Formats 1 to 3 may lack parameters, and had these in place of today's.
            earlier = {"alpha": 0.0, "monitor": "accuracy"}
            state = without_old_default(vars(RobustMLPClassifier()) | earlier | state)
            state["adversarial"] |= state["threat"] is not None
            if not state["adversarial"] and same(state["eps"], DEFAULT_RADIUS):
                # Neither was chosen, unless they switch off some other setting.
                unset = state | {"adversarial": None, "eps": None}
                state = state if attack_settings(SimpleNamespace(**unset)) else unset
        super().__setstate__(state)

    @property
    def _is_adversarial(self) -> bool:
        if self.adversarial is None:
            return bool(attack_settings(self))
        return bool(self.adversarial)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, also ``threat__eps``, ``callbacks__es__patience`` and the like.

        Parameters
        ----------
        **params : dict
            Parameters by name.

        Returns
        -------
        self
            The classifier, with its own copy of a threat or callbacks that were changed.
        """
        keys = [key for key in params if key.startswith("callbacks__")]
        if inner := {key.removeprefix("callbacks__"): params.pop(key) for key in keys}:
            callbacks = params.get("callbacks", self.callbacks)
            params["callbacks"] = with_callback_params(callbacks, inner)
        return super().set_params(**params)

    def _named_labels(self) -> dict[str, list[Any]]:
        weighted = self.class_weight if isinstance(self.class_weight, Mapping) else ()
        return super()._named_labels() | {"class_weight": list(weighted)}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts, in the loss and in the validation scores. Rows
            of weight 0 are left out.

        Returns
        -------
        self
            The fitted classifier.
        """
        check_settings(self)
        device = check_device(self.device)
        is_warm = goes_on(self)
        rows = check_rows(X, self if is_warm else None)
        y = check_labels(y, rows)
        sample_weight = check_sample_weight(sample_weight, len(y))
        classes, labels = np.unique(y, return_inverse=True)
        check_several(classes)
        before = getattr(self, "_progress", {}) if is_warm else {}
        check_same_steps(before.get("steps", {}), steps := steps_before(self))
        units, adversary, augmentation = self._inputs(X, rows, sample_weight, classes)
        features = to_tensor(units(rows), device)
        seed = before["seed"] if before else draw_seed(self.random_state)
        train, valid = split_rows(labels, sample_weight, self.validation_size, seed)
        prior = prior_strength(self, len(train), len(classes), units.spread)
        # A module may count rows, and behind steps equal rows may be attacked unequally.
        can_merge = self.module is None and not (adversary and adversary.n_steps)
        if can_merge and not augmentation and len(train) <= self.batch_size:
            train, sample_weight = merge_equal_rows(rows, labels, sample_weight, train)
        past = self.history_ if is_warm else []
        # Were a checkpoint lacking, the seed alone would repeat the first batches.
        generator = torch.Generator(device).manual_seed(seed + len(past))
        weights, unit = row_weights(self.class_weight, y, sample_weight, train)
        objective = TrainingObjective(
            features,
            to_tensor(labels, device, torch.int64),
            None if (weights == 1).all() else to_tensor(weights, device),
            adversary,
            *searches(self, generator),
            trades_weight=self.trades_weight if self.loss == "trades" else None,
            decay=0.0 if isinstance(self.alpha, str) else self.alpha / unit,
            prior=prior,
            augmentation=augmentation,
            penalty=self._proof_penalty(adversary),
        )

        max_epochs, patience = epoch_limits(self, len(train))
        # Dropout, and a function that builds a module, draw from torch's own generator.
        globally = seeded_globally(seed + len(past), device)
        with nullcontext() if self.module is None else globally:
            network = (
                warm_network(self, classes, units)
                if is_warm
                else new_network(self, features, len(classes), generator)
            )
            net = make_net(
                network,
                len(classes),
                self.callbacks,
                lr=float(self.learning_rate),
                batch_size=int(self.batch_size),
                max_epochs=max_epochs,
                device=device,
                verbose=self.verbose,
            )
            rule = UpdateRule(self.solver, self.schedule, float(self.weight_decay))
            trainer = Trainer(
                net, objective, (train, valid), generator, rule, seed, self.monitor
            )
            if is_warm:
                trainer.follow(past, self.best_epoch_)
            if "checkpoint" in before:
                load_checkpoint(before["checkpoint"], net, generator, units)
            attacked = before.get("attacked_epochs", 0)
            warmup = 0 if adversary is None else self.warmup_epochs
            trainer.run(patience, warmup, attacked)
            if adversary is not None:
                attacked += len(trainer.history) - len(past)
            progress: dict[str, Any] = {
                "seed": seed,
                "attacked_epochs": attacked,
                "steps": steps,
            }
            if self.warm_start:
                progress["checkpoint"] = save_checkpoint(net, generator, units)
            trainer.finish()
        self._keep(network, classes)
        if self.module is None:
            first = units.folded(self.coefs_[0], self.intercepts_[0])
            self.coefs_[0], self.intercepts_[0] = first
        self.history_: list[dict[str, Any]] = trainer.history
        self.best_epoch_: int = trainer.best_epoch
        self._progress = progress
        record_columns(self, X, rows)
        return self

    def _inputs(
        self, X: Any, rows: Matrix, sample_weight: np.ndarray, classes: np.ndarray
    ) -> tuple[Units, Adversary | None, Augmentation | None]:
        """Return how rows reach the network: as they are, attacked, and augmented."""
        units = Units.of(rows, sample_weight, may_change=self.module is None)
        if not self._needs_raw_rows:
            return units, None, None
        upstream, adversary = Upstream.of(self, X, rows), None
        if self._is_adversarial:
            adversary = self._adversary(upstream, classes, check_device(self.device))
            if self.module is None and (moves := adversary.mean_moves()) is not None:
                units = units.against(moves)
            if not units.is_identity:
                adversary.express_in(units)
        if self.augment is None:
            return units, adversary, None
        return units, adversary, Augmentation(self.augment, *upstream, units)

    def _proof_penalty(self, adversary: Adversary | None) -> ProofPenalty | None:
        if not (self.proof_penalty and self._hidden_sizes()):
            return None
        if adversary is None or not adversary.raw.numel():
            return None
        return ProofPenalty.of(adversary, float(self.proof_penalty))
