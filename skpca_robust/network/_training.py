"""The training loop, on skorch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor, nn
from tqdm.auto import tqdm

from .._evasion._pgd import PGD
from .._evasion._search import Search
from ._adversary import Adversary
from ._losses import cross_entropy_to, worst_of
from ._mlp import MLP

History = list[dict[str, float]]

_VALIDATION_BATCH = 500
# Fewer rows than this would pick an epoch by chance.
_MIN_VALIDATION_ROWS = 10
_DIVERGED = 1000


@dataclass(frozen=True)
class Task:
    """All rows, on the training device; batches are positions in them."""

    features: Tensor
    labels: Tensor
    class_weight: Tensor | None
    adversary: Adversary | None
    search: Search
    pgd: PGD

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and the labels of `rows`."""
        return self.features.index_select(0, rows), self.labels.index_select(0, rows)

    def losses(self, logits: Tensor, labels: Tensor, reduction: str) -> Tensor:
        """Return the cross-entropy, weighted by class."""
        loss = nn.functional.cross_entropy
        if self.class_weight is None:
            return loss(logits, labels, reduction=reduction)
        # torch's weighted mean divides by the batch's weight, which may be 0.
        weighted = loss(logits, labels, self.class_weight, reduction="none")
        return weighted.mean() if reduction == "mean" else weighted


class _Net(NeuralNet):
    """skorch's loop without its DataLoader, which costs more than a small net."""

    task: Task
    generator: torch.Generator

    def get_default_callbacks(self) -> list[Any]:
        return []

    def get_split_datasets(self, X: Tensor, y: None = None) -> tuple[Tensor, None]:
        return X, None

    def get_iterator(self, dataset: Tensor, training: bool = False) -> Iterator[Tensor]:
        if training:
            shuffle = torch.randperm(
                len(dataset), generator=self.generator, device=dataset.device
            )
            # No batch ends up with one row by accident: batch norm would fail on it.
            stop = len(dataset) - (self.batch_size > 1)
            cuts = list(range(self.batch_size, stop, self.batch_size))
            yield from dataset[shuffle].tensor_split(cuts)

    def train_step(self, batch: Tensor, **fit_params: Any) -> dict[str, Tensor]:
        network, task = self.module_, self.task
        features, labels = task.batch(batch)
        if task.adversary is not None:
            _set_training(network, False)
            tries = task.adversary.attack(network, batch, features, labels, task.search)
            features = worst_of(network, tries, cross_entropy_to(labels))
        _set_training(network, True)
        loss = task.losses(network(features), labels, "mean")
        loss.backward()
        self.optimizer_.step()
        for parameter in self.optimizer_.param_groups[0]["params"]:
            parameter.grad = None
        return {"loss": loss.detach()}


def hold_out(labels: np.ndarray, size: float | None, seed: int) -> np.ndarray:
    """Return a stratified mask of validation rows, which spares a row of each class."""
    held = np.zeros(len(labels), dtype=bool)
    if size is None:
        return held
    counts = np.bincount(labels)
    available = len(labels) - len(counts)
    if isinstance(size, Integral) and size > available:
        raise ValueError(
            f"validation_size={size} leaves too few of the {len(labels)} rows to train "
            f"on. Use at most {available}, a fraction, or None."
        )
    n_held = size if isinstance(size, Integral) else min(size * len(labels), available)
    if not isinstance(size, Integral) and n_held < _MIN_VALIDATION_ROWS:
        return held
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    rank = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    quantile = (rank + 1) / counts[labels[order]]
    held[order[np.argsort(quantile, kind="stable")[: int(n_held)]]] = True
    return held


@torch.enable_grad()
def train(
    network: nn.Module,
    task: Task,
    held: np.ndarray,
    generator: torch.Generator,
    *,
    learning_rate: float,
    batch_size: int,
    max_epochs: int,
    patience: int | None,
    verbose: int,
) -> tuple[History, int]:
    """Train `network` in place, leave it at its best epoch, and say which that is."""
    device = task.features.device
    train_rows, valid_rows = (
        torch.from_numpy(np.flatnonzero(mask)).to(device) for mask in (~held, held)
    )
    net = _Net(
        network,
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        optimizer__fused=True,
        lr=learning_rate,
        batch_size=batch_size,
        device=device,
    ).initialize()
    net.task, net.generator = task, generator
    criterion = "valid_robust_accuracy" if task.adversary else "valid_accuracy"

    history: History = []
    best_epoch, best_rank, best_weights = 0, (-math.inf, 0.0), {}
    with tqdm(range(max_epochs), unit="epoch", disable=not verbose) as epochs:
        for epoch in epochs:
            # NeuralNet.fit would swallow Ctrl-C, and return a half-trained net.
            net.fit_loop(train_rows, epochs=1)
            batches = net.history.pop()["batches"]
            losses = [batch["train_loss"] for batch in batches]
            sizes = [batch["train_batch_size"] for batch in batches]
            record = {"train_loss": float(np.average(losses, weights=sizes))}
            if epoch == 0:
                loss_limit = _DIVERGED * max(losses[0], 1)
            rank = (float(epoch), 0.0)
            if len(valid_rows):
                record |= _validate(network, task, valid_rows)
                rank = (record[criterion], -record["valid_loss"])
            _check_converging(network, record["train_loss"], loss_limit, learning_rate)
            history.append(record)
            epochs.set_postfix(record, refresh=False)
            if rank > best_rank:
                best_epoch, best_rank = epoch, rank
                best_weights = {k: v.clone() for k, v in network.state_dict().items()}
            elif patience is not None and epoch - best_epoch >= patience:
                break
    network.load_state_dict(best_weights)
    network.eval()
    return history, best_epoch


@torch.no_grad()
def _validate(network: nn.Module, task: Task, valid_rows: Tensor) -> dict[str, float]:
    _set_training(network, False)
    # Each epoch faces the same random starts, so that epochs compare fairly.
    generator = torch.Generator(valid_rows.device).manual_seed(0)
    pgd = replace(task.pgd, generator=generator)
    results = []
    for rows in valid_rows.split(_VALIDATION_BATCH):
        features, labels = task.batch(rows)
        inputs = [features]
        if task.adversary is not None:
            inputs += task.adversary.attack(network, rows, features, labels, pgd)
        logits = [network(features) for features in inputs]
        hits = torch.stack([scores.argmax(dim=1) == labels for scores in logits])
        losses = torch.stack([task.losses(scores, labels, "none") for scores in logits])
        results.append(torch.stack([losses.amax(dim=0), hits[0], hits.all(dim=0)]))
    loss, correct, robust = torch.cat(results, dim=1).double()
    weight = torch.ones_like(loss)
    if task.class_weight is not None:
        weight = task.class_weight[task.labels[valid_rows]].double()
    total = weight.sum().clamp_min(1e-30)
    record = {
        "valid_loss": loss.sum() / total,
        "valid_accuracy": correct @ weight / total,
    }
    if task.adversary is not None:
        record["valid_robust_accuracy"] = robust @ weight / total
    return {name: value.item() for name, value in record.items()}


def _check_converging(
    network: nn.Module, loss: float, limit: float, learning_rate: float
) -> None:
    if not (loss <= limit and all(p.isfinite().all() for p in network.parameters())):
        raise ValueError(
            f"The training loss diverged, to {loss:.3g}. Lower learning_rate (now "
            f"{learning_rate:g}), or scale X, for instance with StandardScaler."
        )


def _set_training(network: nn.Module, mode: bool) -> None:
    if not isinstance(network, MLP):
        network.train(mode)
