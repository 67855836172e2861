"""The fitted objects that ops stand for. A pass may name them and run them, and no more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..data._rows import Rows


@dataclass(frozen=True, eq=False)
class Source:
    """An estimator, under the name by which `set_params` would reach it."""

    name: str
    estimator: Any

    def __str__(self) -> str:
        return f"step {self.label}" if self.name else self.label

    @property
    def label(self) -> str:
        """Its name and its type."""
        kind = type(self.estimator).__name__
        return f"{self.name!r} ({kind})" if self.name else kind


def transform(steps: Sequence[Source], table: Rows) -> Rows:
    """Run the steps themselves, on a copy."""

    def run(data: Any) -> Any:
        for step in steps:
            data = step.estimator.transform(data)
        return data

    for step in steps:
        if not hasattr(step.estimator, "transform"):
            raise ValueError(
                f"{step} has no transform method, so it is not affine. Apply it to "
                "the data beforehand, and leave it out of the pipeline."
            )
    return Rows(table.given_to(run)) if steps else table
