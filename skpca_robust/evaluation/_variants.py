"""A block's rows as they are, and under each swap of categories."""

from collections.abc import Iterator

import numpy as np
import torch
from sklearn.utils import gen_batches

from ..attacks._search import cross_entropy, loss_gradient
from ..data._matrices import BLOCK_SIZE
from ..data._rows import Rows
from ..graph._local import LocalModel
from ..graph._network_model import NetworkModel
from ..graph._predictor import Batch, Predictor
from ..graph._swaps import KEEP

_N_PROPOSED_SWAPS, _BEAM, _FEW_ROWS = 64, 16, 256

Variants = tuple[np.ndarray, np.ndarray, Batch]


def variants(
    predictor: Predictor, clean: Batch, wanted: np.ndarray, batch_size: int
) -> Iterator[Variants]:
    """Yield positions in `clean`, a swap for each, and those rows so swapped.

    The caller clears entries of the mask `wanted` as it goes. Rows may repeat.
    """
    swaps, rows = predictor.preprocessing.swaps, np.flatnonzero(wanted)
    if not len(rows):
        return
    yield rows, np.full((len(rows), len(swaps.groups)), KEEP), clean.take(rows)
    if not sum(swaps.sizes):
        return
    if not len(chosen := np.flatnonzero(wanted)):
        return
    codes = swaps.codes((batch := clean.take(chosen)).table)
    options, old = _options(predictor, batch, codes), codes[:, None]
    step = max(1, batch_size // len(rows))
    for start in range(0, options.shape[1], step):
        new = options[:, start : start + step]
        is_allowed = (
            wanted[chosen, None] & (new != KEEP).any(axis=2) & swaps.allows(old, new)
        )
        slots, rows = np.nonzero(is_allowed.T)
        if len(rows):
            yield from swapped(predictor, clean, chosen[rows], new[rows, slots])


def swapped(
    predictor: Predictor, clean: Batch, rows: np.ndarray, swaps: np.ndarray
) -> Iterator[Variants]:
    """Yield these rows of `clean`, each under its swap, in one table if dtypes let."""
    apply = predictor.preprocessing.swaps.apply
    table = apply(clean.table.take(rows), swaps)
    if table.layout == clean.table.layout:
        yield rows, swaps, predictor.read(table)
        return
    # A category that a column's dtype cannot hold must not widen it for the others.
    _, firsts, kinds = np.unique(swaps, axis=0, return_index=True, return_inverse=True)
    for kind in np.argsort(firsts):
        own = kinds.ravel() == kind
        table = apply(clean.table.take(rows[own]), swaps[own])
        yield rows[own], swaps[own], predictor.read(table)


def all_variants(predictor: Predictor, table: Rows) -> Variants | None:
    """Read a few rows and all their swaps in one call, the rows themselves first."""
    swaps = predictor.preprocessing.swaps
    if swaps.listed is None or len(table) * (len(swaps.listed) + 1) > _FEW_ROWS:
        return None
    options = np.vstack([np.full(len(swaps.groups), KEEP), swaps.listed])
    slots, rows = np.nonzero(swaps.allows(swaps.codes(table), options[:, None]))
    stack = swaps.apply(table.take(rows), options[slots]) if slots.any() else table
    if stack.layout != table.layout:
        return None
    return rows, options[slots], predictor.read(stack)


def _options(predictor: Predictor, batch: Batch, codes: np.ndarray) -> np.ndarray:
    swaps = predictor.preprocessing.swaps
    if swaps.listed is not None:
        return np.broadcast_to(swaps.listed, (len(codes), *swaps.listed.shape))
    if isinstance(predictor, NetworkModel):
        return _ranked(predictor, batch, codes)
    rows = np.arange(len(codes))[:, None]
    return np.array([_searched(predictor, batch.take(i), codes[i]) for i in rows])


def _searched(predictor: Predictor, row: Batch, codes: np.ndarray) -> np.ndarray:
    """Return the swaps that do one row's scores most harm, adding a column at a time."""
    swaps, margins = predictor.preprocessing.swaps, predictor.margins(row)
    owners, ends = swaps.owners, swaps.ends
    beam = none = np.full((1, len(swaps.sizes)), KEEP)
    met, harms = (
        [none.repeat(_N_PROPOSED_SWAPS, 0)],
        [np.full(_N_PROPOSED_SWAPS, -np.inf)],
    )
    for _ in range(swaps.max_swaps):
        starts, added = np.nonzero(beam[:, owners] == KEEP)
        tries = beam[starts]
        tries[np.arange(len(tries)), owners[added]] = ends[added]
        if not len(tries := np.unique(tries[swaps.allows(codes, tries)], axis=0)):
            break
        harm = np.empty(len(tries))
        for span in gen_batches(len(tries), max(1, BLOCK_SIZE // predictor.width)):
            copies = np.zeros(len(tries[span]), int)
            table = swaps.apply(row.table.take(copies), tries[span])
            scores = predictor.tensor(predictor.scores(table))
            own = margins[torch.from_numpy(copies).to(scores.device)]
            harm[span] = own(scores).numpy(force=True)
        beam = tries[np.argsort(-harm, kind="stable")[:_BEAM]]
        met.append(tries)
        harms.append(harm)
    order = np.argsort(-np.concatenate(harms), kind="stable")
    return np.concatenate(met)[order[:_N_PROPOSED_SWAPS]]


def _ranked(predictor: NetworkModel, batch: Batch, codes: np.ndarray) -> np.ndarray:
    ranking, proposed = predictor.ranking, []
    size = max(1, BLOCK_SIZE // max(ranking.effects.shape))
    model = LocalModel(batch.origin, predictor.stem, predictor.model.head)
    for rows in torch.arange(len(codes), device=predictor.device).split(size):
        part = model[rows]
        gradient = loss_gradient(
            part, part.origin, cross_entropy(part, batch.predicted[rows])
        )
        own = torch.from_numpy(codes).to(rows)[rows]
        proposed.append(ranking.propose(gradient, own, _N_PROPOSED_SWAPS).int())
    return torch.cat(proposed).numpy(force=True)
