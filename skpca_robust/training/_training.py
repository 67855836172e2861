"""The training loop, which drives a skorch net and so its callbacks."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from skorch import NeuralNetClassifier
from skorch.callbacks import LRScheduler
from skorch.dataset import Dataset
from skorch.utils import TeeGenerator
from torch import Tensor, nn
from torch.utils.data import Subset
from tqdm.auto import tqdm

from ._interrupts import asks_to_stop
from ._objective import TrainingObjective
from ._updates import UpdateRule, Updates

Record = dict[str, Any]

_VALIDATION_BATCH = 500
_DIVERGED = 1000
# Before so many steps, an epoch can only look best by luck.
_LEAST_STEPS = 100


class _Net(NeuralNetClassifier):
    def get_default_callbacks(self) -> list[Any]:
        return []


def make_net(
    network: nn.Module,
    n_classes: int,
    callbacks: Sequence[Any] | None,
    **settings: Any,
) -> NeuralNetClassifier:
    """Wrap `network` for Adam, with its own copy of the callbacks."""
    return _Net(
        network,
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        optimizer__fused=True,
        classes=np.arange(n_classes),
        callbacks=deepcopy(list(callbacks or [])),
        **settings,
    ).initialize()


class Trainer:
    """One call of `fit`.

    skorch's own loop reads each batch's loss back from the device, and its records cost
    a small network up to a tenth of its time. Its `EarlyStopping` breaks no ties, waits
    for no warm-up, and forgets the best epoch at a warm start.
    """

    def __init__(
        self,
        net: NeuralNetClassifier,
        objective: TrainingObjective,
        split: tuple[np.ndarray, np.ndarray],
        generator: torch.Generator,
        rule: UpdateRule,
        seed: int,
        monitor: str,
    ) -> None:
        self.net, self.network = net, net.module_
        self.objective, self.rule, self.seed = objective, rule, seed
        self.generator, self.monitor = generator, monitor
        self.train_rows, self.valid_rows = (
            torch.from_numpy(rows).to(generator.device) for rows in split
        )
        self.whole = Dataset(objective.features, objective.labels)
        self.datasets = {
            name: Subset(self.whole, rows) if len(rows) else None  # type: ignore[arg-type]
            for name, rows in zip(
                ("dataset_train", "dataset_valid"), split, strict=True
            )
        }
        n_batches = len(self._batches(self.train_rows))
        self.first_eligible = math.ceil(_LEAST_STEPS / n_batches) - 1
        self.history: list[Record] = []
        self.best_epoch, self.best_rank = 0, (-math.inf, 0.0)
        self.best_weights: dict[str, Tensor] = {}
        self.loss_limit: float | None = None

    def follow(self, history: list[Record], best_epoch: int) -> None:
        """Take the network as it stands to be this epoch of earlier fits.

        It is scored afresh, since the rows or the threat may differ by now.
        """
        self.history = list(history)
        self._keep_if_best(best_epoch, self._validate(notify=False))

    def run(self, patience: int | None, warmup_epochs: int, warmed_epochs: int) -> None:
        """Train for up to `max_epochs` more, of which `warmup_epochs` ramp eps up.

        `warmed_epochs` of the ramp are over already.
        """
        net, start = self.net, len(self.history)
        net.notify("on_train_begin", X=self.whole.X, y=self.whole.y)
        self._replay_history()
        ramp_end = start + max(warmup_epochs - warmed_epochs, 0)
        with tqdm(range(net.max_epochs), unit="epoch", disable=not net.verbose) as bar:
            for done in bar:
                net.notify("on_epoch_begin", **self.datasets)
                record = self._train_epoch(done, warmed_epochs, warmup_epochs)
                record |= self._validate(notify=True)
                self._keep_if_best(start + done, record)
                bar.set_postfix(record, refresh=False)
                goes_on = self._end_epoch(record)
                waited = start + done - max(self.best_epoch, ramp_end - 1)
                if not goes_on or (patience is not None and waited >= patience):
                    break

    def finish(self) -> None:
        """Leave the network at its best epoch, unless a callback loads another."""
        self.network.load_state_dict(self.best_weights)
        self.net.notify("on_train_end", X=self.whole.X, y=self.whole.y)
        self.network.eval()

    def _batches(self, rows: Tensor) -> Sequence[Tensor]:
        size = self.net.batch_size
        # No batch ends up with one row by accident: batch norm would fail on it.
        return rows.tensor_split(list(range(size, len(rows) - (size > 1), size)))

    def _train_epoch(
        self, epoch: int, warmed_epochs: int, warmup_epochs: int
    ) -> Record:
        net, rows = self.net, self.train_rows
        order = torch.randperm(len(rows), generator=self.generator, device=rows.device)
        batches = self._batches(rows[order])
        updates = Updates(net.optimizer_, self.network, self.rule, bool(net.callbacks_))
        rng = np.random.default_rng([self.seed, len(self.history)])
        # A small tensor kept for each batch would fragment the heap, by hundreds of MB.
        losses = torch.empty(len(batches), dtype=torch.float32, device=rows.device)
        is_by_hand = updates.is_plain and self.objective.is_plain
        with ExitStack() as modes:
            for done, (drawn, slot) in enumerate(zip(batches, losses, strict=True), 1):
                if done == 2 and is_by_hand:
                    # The optimizer's state exists now, and no other tensor outlives a step.
                    modes.enter_context(torch.inference_mode())
                warmed = warmed_epochs + epoch + done / len(batches)
                ramped = min(warmed / warmup_epochs, 1) if warmup_epochs else 1
                share = (epoch + (done - 0.5) / len(batches)) / net.max_epochs
                objective, rows = self.objective.augmented(drawn, rng)
                slot.copy_(self._train_batch(objective, rows, ramped, updates, share))
        net.history.record("train_batch_count", len(batches))
        values = losses.tolist()
        mean = float(np.average(values, weights=[len(rows) for rows in batches]))
        self._check_converging(values[0], mean)
        return {"train_loss": mean}

    def _train_batch(
        self,
        objective: TrainingObjective,
        rows: Tensor,
        ramped: float,
        updates: Updates,
        share: float,
    ) -> Tensor:
        """Take one step, when this `share` of the fit is done, and return its loss."""
        net, batch = self.net, objective.batch(rows)
        if net.callbacks_:
            net.notify("on_batch_begin", batch=batch, training=True)
        loss, logits = objective.backward(self.network, rows, batch, ramped)
        if net.callbacks_:
            named = TeeGenerator(net.get_all_learnable_params())
            net.notify(
                "on_grad_computed", named_parameters=named, batch=batch, training=True
            )
        updates.step(share)
        if net.callbacks_:
            self._end_batch("train", batch, loss, logits)
        return loss.detach()

    def _validate(self, notify: bool) -> Record:
        if not len(self.valid_rows):
            return {}
        notify = notify and bool(self.net.callbacks_)
        objective = self.objective.for_validation()
        totals = []
        for rows in self.valid_rows.split(_VALIDATION_BATCH):
            batch = objective.batch(rows)
            if notify:
                self.net.notify("on_batch_begin", batch=batch, training=False)
            sums, logits = objective.score(self.network, rows, batch)
            if notify:
                self._end_batch("valid", batch, sums[0] / sums[-1], logits)
            totals.append(sums)
        *values, weight = torch.stack(totals).sum(dim=0).tolist()
        names = ["valid_loss", "valid_accuracy"]
        if objective.adversary is not None:
            names.append("valid_robust_accuracy")
        return {
            name: total / weight if weight else 0.0
            for name, total in zip(names, values, strict=False)
        }

    def _end_batch(
        self, phase: str, batch: tuple[Tensor, Tensor], loss: Tensor, logits: Tensor
    ) -> None:
        self.net.history.record_batch(f"{phase}_loss", loss.item())
        self.net.history.record_batch(f"{phase}_batch_size", len(logits))
        self.net.notify(
            "on_batch_end",
            batch=batch,
            training=phase == "train",
            loss=loss,
            y_pred=logits,
        )

    def _keep_if_best(self, epoch: int, record: Record) -> None:
        rank = (-1.0, float(epoch))
        if "valid_loss" in record and epoch >= self.first_eligible:
            accuracy: Any = record.get(
                "valid_robust_accuracy", record["valid_accuracy"]
            )
            rank = (accuracy * (self.monitor == "accuracy"), -record["valid_loss"])
        if rank > self.best_rank:
            self.best_epoch, self.best_rank = epoch, rank
            weights = self.network.state_dict()
            self.best_weights = {name: w.clone() for name, w in weights.items()}

    def _end_epoch(self, record: Record) -> bool:
        """Show the callbacks the epoch, add what they record, and say whether to go on."""
        if not self.net.callbacks_:
            self.history.append(record)
            return True
        history = self.net.history
        for name, value in record.items():
            sign = -1 if name.endswith("loss") else 1
            earlier = (sign * past[name] for past in self.history if name in past)
            history.record(name, value)
            history.record(f"{name}_best", all(sign * value > past for past in earlier))
        stops = asks_to_stop(lambda: self.net.notify("on_epoch_end", **self.datasets))
        self.history.append(
            {
                name: value
                for name, value in history[-1].items()
                if name not in ("epoch", "batches")
                and not name.endswith(("_best", "_batch_count"))
            }
        )
        return not stops

    def _replay_history(self) -> None:
        """Step each schedule through the epochs of earlier fits.

        Resumed by skorch from the history's length, it would take one step twice.
        """
        net = self.net
        schedules = [cb for _, cb in net.callbacks_ if isinstance(cb, LRScheduler)]
        if schedules:
            net.optimizer_.step()  # with no gradients; torch warns of a schedule before it
        for record in self.history:
            net.on_epoch_begin(net)
            net.history[-1].update(record)
            for schedule in schedules:
                for _ in self._batches(self.train_rows):
                    net.history.new_batch()
                    net.history.record_batch("train_loss", record["train_loss"])
                    schedule.on_batch_end(net, training=True)
                schedule.on_epoch_end(net)

    def _check_converging(self, first_loss: float, loss: float) -> None:
        self.loss_limit = self.loss_limit or _DIVERGED * max(first_loss, 1)
        finite = all(p.isfinite().all() for p in self.network.parameters())
        if not (finite and loss <= self.loss_limit):
            raise ValueError(
                f"The training loss diverged, to {loss:.3g}. Lower learning_rate (now "
                f"{self.net.lr:g}), or scale X, for instance with StandardScaler."
            )
