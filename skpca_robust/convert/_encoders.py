"""The steps that encode categories."""

from typing import Any

import numpy as np
from sklearn import preprocessing

from ..graph._ops import Lookup, Op
from ..transformers._schema_parts import Categories
from ._registry import transformer

_RARE = "min_frequency max_categories"


def _lookup(step: Any, widths: Any) -> Lookup:
    inputs = np.repeat(np.arange(len(step.categories_)), widths)
    return Lookup(
        inputs, step.categories_, getattr(step, "handle_unknown", "") != "error"
    )


@transformer(
    preprocessing.OneHotEncoder,
    f"categories drop sparse_output dtype handle_unknown feature_name_combiner {_RARE}",
)
def _one_hot(step: Any) -> Op:
    widths = np.array([len(categories) for categories in step.categories_])
    for index, rare in enumerate(getattr(step, "infrequent_categories_", ())):
        widths[index] -= 0 if rare is None else len(rare) - 1
    if step.drop_idx_ is not None:
        widths -= [dropped is not None for dropped in step.drop_idx_]
    return _lookup(step, widths)


@transformer(
    preprocessing.OrdinalEncoder,
    f"categories dtype handle_unknown unknown_value encoded_missing_value {_RARE}",
)
def _ordinal(step: Any) -> Op:
    return _lookup(step, 1)


@transformer(
    preprocessing.TargetEncoder, "categories target_type smooth cv shuffle random_state"
)
def _target(step: Any) -> Op:
    return _lookup(step, len(step.encodings_) // len(step.categories_))


@transformer(Categories)
def _schema_categories(step: Categories) -> Op:
    return _lookup(step, [len(categories) for categories in step.categories_])
