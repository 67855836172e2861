"""What an attacker learns from a published PCA, and the steps around it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from ..convert._parse import Step, parse, picks_rows, transform
from ..convert._published import is_pca, picked_rows, published_pca
from ..data._matrices import Matrix, check_rows, dense, row_blocks, text_columns
from ..data._rows import Rows
from ..mechanisms._domain import Clipping
from ..mechanisms._step import has_taken_groups
from ..privacy._verdicts import faults
from ..transformers._dppca import DPPCA
from ..transformers._schema import SchemaEncoder
from ._blockwise import LazyRows
from ._branch_input import BranchInput


class Sample(NamedTuple):
    """A user's rows, and the PCA's inputs: what the steps before it make of them."""

    table: Rows
    inputs: Matrix


@dataclass(frozen=True)
class Release:
    """The intercepted components, and all else that the PCA publishes.

    `steps` are all of the estimator's, samplers too, with the PCA at `position`.
    `eigenvalues` are those of the Gram matrix; they and `n_samples` are None where
    the PCA does not hold them. `clipping` takes its inputs into that matrix. `exact`
    is as in `PublishedPCA`, and `dtype` is that of the PCA's own components.
    """

    steps: list[Step]
    position: int
    components: np.ndarray
    eigenvalues: np.ndarray | None
    n_samples: int | None
    is_centred: bool
    clipping: Clipping
    exact: str | None
    dtype: np.dtype

    @property
    def step(self) -> Step:
        """The PCA's step."""
        return self.steps[self.position]

    @property
    def pca(self) -> Any:
        """The fitted PCA itself."""
        return self.step.estimator

    @property
    def noise_scale(self) -> float:
        """The scale of the noise on the Gram matrix."""
        return self.pca.noise_scale_ if isinstance(self.pca, DPPCA) else 0.0

    @property
    def transformers(self) -> list[Step]:
        """The steps that a row passes through on its way to the PCA."""
        return [s for s in self.steps[: self.position] if s.role != "sampler"]

    @property
    def samplers(self) -> list[Step]:
        """The steps that chose or made the PCA's training rows."""
        return [s for s in self.steps[: self.position] if s.role == "sampler"]

    @property
    def fitted_steps(self) -> list[Step]:
        """Every step that learned from data, also those inside a ColumnTransformer."""
        return list(_leaves(self.steps))

    @property
    def unrepeatable_step(self) -> Step | None:
        """A step that gave the PCA training rows which the members do not give again."""
        for step in _leaves(self.steps[: self.position]):
            is_cross_fitted = any(part.is_cross_fitted for part in step.walk())
            if is_cross_fitted or (step.role == "sampler" and not picks_rows(step)):
                return step
        return None

    def unexamined(self, examined: Collection[Step]) -> tuple[str, ...]:
        """Name each step that learned from data, but for those `examined`."""
        return tuple(step.label for step in self.fitted_steps if step not in examined)

    def doubt(self, examined: Collection[Step]) -> str | None:
        """Say why finding nothing in those steps does not clear the model, if so."""
        others = (step for step in self.fitted_steps if step not in examined)
        if any(map(faults, others)):
            return "none found in the PCA, but other steps learn from the rows"
        return None

    def read(self, X: Any) -> Sample:
        """Validate a user's rows, which must have the training columns."""
        if not self.transformers:
            inputs = check_rows(X, self.pca)
            return Sample(Rows.of(X), inputs)
        table = Rows.of(X)
        first = table.take(np.arange(1))
        if not text_columns(first.data) and first.is_frame:
            # scikit-learn 1.8's own steps do not check the names of a polars frame.
            check_rows(first.data, self.transformers[0].estimator, finite=False)
        shape = len(table), self.components.shape[1]
        lazy = LazyRows(lambda rows: self.encode(table.take(rows)), shape, table.width)
        return Sample(table, lazy.held_if_small())

    def encode(self, table: Rows) -> np.ndarray:
        """Run the steps before the PCA, on a copy."""
        if not self.transformers:
            return table.numbers()
        return dense(check_rows(transform(self.transformers, table).data, self.pca))

    def as_trained(self, inputs: np.ndarray) -> np.ndarray:
        """Return inputs as they went into the Gram matrix: clipped, centred, scaled."""
        return self.clipping(inputs)

    def as_inputs(self, trained: np.ndarray) -> np.ndarray:
        """Undo the centring and the scaling of `as_trained`."""
        return trained * self.clipping.scale + self.clipping.mean

    def project(self, inputs: np.ndarray) -> np.ndarray:
        """Return what the intercepted components keep of `inputs`."""
        centred = (inputs - self.clipping.mean) / self.clipping.scale
        return self.as_inputs(centred @ self.components.T @ self.components)

    def multiplicities(self, n_rows: int) -> np.ndarray:
        """Return how often the samplers passed each member on to the PCA."""
        rows = np.arange(n_rows)
        for step in [] if self.unrepeatable_step else self.samplers:
            chosen = picked_rows(step.estimator)
            if chosen.max() >= len(rows):
                raise ValueError(
                    f"{step} chose among more than these {n_rows} rows, so this cannot "
                    "be its training set. Give exactly the rows that were passed to fit."
                )
            rows = rows[chosen]
        return np.bincount(rows, minlength=n_rows)

    def check_count(self, n_rows: int, what: str) -> None:
        """Refuse a number of rows that is not the training set's."""
        if has_taken_groups(self.pca) and self.n_samples != n_rows:
            raise ValueError(
                f"The PCA was fitted on {self.n_samples} groups, but {what} implies "
                f"{n_rows}. Only MembershipInferenceAttack tests people: give it the rows "
                "and the groups that were passed to fit."
            )
        if self.n_samples not in (None, n_rows):
            raise ValueError(
                f"The PCA was fitted on {self.n_samples} rows, but {what} implies "
                f"{n_rows}, so this cannot be its training set. Give exactly the rows "
                "that were passed to fit."
            )

    def check_trained_on(self, inputs: Matrix, weights: np.ndarray, what: str) -> None:
        """Refuse rows that are visibly not the training set: that would hide a leak."""
        if not (self.samplers and self.unrepeatable_step):
            self.check_count(round(weights.sum()), what)
        if not self.agrees_with(inputs, weights):
            order = ", in the same order" if self.samplers else ""
            raise ValueError(
                f"The PCA was not fitted on {what}: their moments differ, so this cannot "
                f"be its training set. Give exactly the rows that fit was given{order}."
            )

    def agrees_with(self, inputs: Matrix, weights: np.ndarray) -> bool:
        """Whether an exact PCA has the moments of these rows; any other passes."""
        if not self.exact or self.eigenvalues is None or self.unrepeatable_step:
            return True
        lead = self.components[0]
        scores = np.concatenate(
            [self.as_trained(b) @ lead for _, b in row_blocks(inputs)]
        )
        if self.exact == "mean":
            # Allow for float32.
            offset = np.abs(self.clipping.mean) @ np.abs(lead)
            mean = np.average(scores, weights=weights)
            return bool(abs(mean) <= 1e-3 * (scores.std() + offset))
        return bool(np.isclose(weights @ scores**2, self.eigenvalues[0], 1e-4, 0))


def intercept(estimator: Any, n_intercepted: int | None) -> Release:
    """Return the release of the first PCA in `estimator`."""
    steps = _unbranched((tree := parse(estimator)).sequence(samplers=True))
    for step in tree.sequence()[:1]:
        check_is_fitted(step.estimator)
    position = next((i for i, step in enumerate(steps) if is_pca(step.estimator)), None)
    if position is None:
        raise ValueError(
            f"There is no fitted PCA in {', '.join(map(str, steps))}. Pass a PCA "
            "(PCAProjector, DPPCA, SyntheticPCA or scikit-learn's), or a pipeline that "
            "holds one. To audit a classifier, use "
            "MembershipInferenceAttack(target='predictions')."
        )
    pca = steps[position].estimator
    components, eigenvalues, mean, n_samples, exact = published_pca(pca)
    ones = np.ones(components.shape[1])
    centring = Clipping(None, 0 * ones if mean is None else mean, ones)
    return Release(
        steps,
        position,
        dense(components[:n_intercepted]),
        None if eigenvalues is None else eigenvalues[:n_intercepted],
        n_samples,
        mean is not None,
        pca._clipping() if isinstance(pca, DPPCA) else centring,
        exact,
        components.dtype,
    )


def has_pca(estimator: Any) -> bool:
    """Whether there is a release to intercept."""
    return _has_pca(_unbranched(parse(estimator).sequence(samplers=True)))


def _unbranched(steps: list[Step]) -> list[Step]:
    """If only a branch has a PCA, put the first such in line, and the others after it."""
    for i, joint in enumerate([] if _has_pca(steps) else steps):
        if joint.role != "branches" or not joint.is_stock:
            continue
        for part, route in zip(joint.parts, joint.routes, strict=True):
            if _has_pca(branch := _unbranched(part.sequence())):
                chosen = [] if route.width is None else [BranchInput.of(joint, part)]
                own = set(_leaves(part.sequence()))
                others = [step for step in _leaves([joint]) if step not in own]
                return [*steps[:i], *chosen, *branch, *others, *steps[i + 1 :]]
    return steps


def _has_pca(steps: list[Step]) -> bool:
    return any(is_pca(step.estimator) for step in steps)


def _leaves(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield the steps that learn from data, and look inside those with branches."""
    for step in steps:
        model = step.estimator
        if type(model) is SchemaEncoder:
            continue
        if step.role == "branches" and step.is_stock:
            unused = [part for part, is_learned in step.held if is_learned]
            for part in (*step.parts, *unused):
                yield from _leaves(part.sequence())
        elif (
            step.role == "sampler"
            or not hasattr(model, "__sklearn_tags__")
            or get_tags(model).requires_fit
        ):
            yield step
