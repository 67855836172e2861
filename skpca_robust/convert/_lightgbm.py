"""LightGBM, by name: it is not imported."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data._frames import category_columns
from ..data._rows import Rows
from ..graph._links import Name
from ..graph._ops import Opaque
from ..graph._trees import Nodes, Trees, for_class
from ._registry import regression_trees, trees

_CLASSES = "binary", "multiclass", "cross_entropy"
_PLAIN = (
    "regression regression_l1 huber fair quantile mape lambdarank rank_xendcg custom"
)
_LINKS: dict[str, Name] = {
    **dict.fromkeys(_PLAIN.split(), "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    **dict.fromkeys(_CLASSES, "logistic"),
}
# What a split takes for missing, besides nothing.
_ZERO, _NAN = 1, 2
_NEAR_ZERO = float(np.float32(1e-35))

# Those of the scikit-learn classes, then the library's own with their usual aliases, and
# last some that it ignores, which live on in people's code.
_SETTINGS = """
    boosting_type class_weight colsample_bytree importance_type learning_rate max_depth
    min_child_samples min_child_weight min_split_gain n_estimators n_jobs num_leaves
    objective random_state reg_alpha reg_lambda subsample subsample_for_bin subsample_freq

    bagging_fraction bagging_freq bagging_seed boost_from_average boosting cat_l2 cat_smooth
    categorical_column categorical_feature cegb_penalty_split cegb_tradeoff colsample_bynode
    data_random_seed data_sample_strategy deterministic device device_type drop_rate
    drop_seed early_stopping early_stopping_min_delta early_stopping_round
    early_stopping_rounds enable_bundle eta extra_seed extra_trees feature_contri
    feature_fraction feature_fraction_bynode feature_fraction_seed feature_pre_filter
    first_metric_only force_col_wise force_row_wise interaction_constraints is_unbalance
    lambda_l1 lambda_l2 linear_tree max_bin max_bin_by_feature max_cat_threshold
    max_cat_to_onehot max_delta_step max_drop max_leaves metric min_data min_data_in_bin
    min_data_in_leaf min_data_per_group min_gain_to_split min_sum_hessian_in_leaf
    monotone_constraints monotone_constraints_method monotone_penalty neg_bagging_fraction
    nthread num_boost_round num_class num_iterations num_threads other_rate path_smooth
    pos_bagging_fraction pred_early_stop scale_pos_weight seed sigmoid skip_drop top_rate
    uniform_drop use_missing use_quantized_grad verbose verbosity xgboost_dart_mode
    zero_as_missing

    bagging gpu_device_id gpu_platform_id gpu_use_dp histogram_pool_size l1_regularization
    l2_regularization lambda max_bins max_iter metrics min_hessian min_samples_leaf
    num_leaf num_round num_trees random_seed shrinkage_rate sub_feature sub_row tree_learner
    two_round unbalance

    eval_metric gamma min_data_per_groups silent verbose_eval
"""
_REGRESSION = "alpha fair_c poisson_max_delta_step reg_sqrt tweedie_variance_power"


@trees("lightgbm.LGBMClassifier", _SETTINGS)
def _classifier(model: Any) -> Trees | Opaque:
    if (objective := _objective(model.booster_)) not in _CLASSES:
        return Opaque(f"has the objective {objective!r}.")
    return _wrapper(model)


@regression_trees("lightgbm.LGBMRegressor", f"{_SETTINGS} {_REGRESSION}")
def _wrapper(model: Any) -> Trees | Opaque:
    if model.get_params().get("pred_early_stop"):
        return Opaque("has pred_early_stop set.")
    return _read(model.booster_, partial(model.predict, raw_score=True), _refusal)


def count_classes(booster: Any) -> int:
    """Return how many classes a native booster tells apart; 0 for a regressor."""
    has_classes = _objective(booster) in (*_CLASSES, "multiclassova")
    return max(booster.num_model_per_iteration(), 2) * has_classes


def outputs(booster: Any, X: Any) -> np.ndarray:
    """Return a native booster's probabilities or numbers, at its best iteration."""
    return booster.predict(X)


def read_booster(booster: Any) -> Trees | Opaque:
    """Convert a native booster, whose settings have no say in what it predicts."""
    return _read(booster, partial(booster.predict, raw_score=True), _native_refusal)


def _objective(booster: Any) -> str:
    return _sections(booster, 1)[0].get("objective", "custom").split()[0]


class _Tree(NamedTuple):
    """Its splits, the codes that go left at those of categories, and its leaves."""

    feature: np.ndarray
    cut: np.ndarray
    kind: np.ndarray
    children: np.ndarray
    chosen: dict[int, list[int]]
    leaves: np.ndarray

    @property
    def missing(self) -> np.ndarray:
        """What each split takes for missing."""
        return self.kind >> 2 & 3


def _sections(booster: Any, n_rounds: int | None = None) -> list[dict[str, str]]:
    """Read the header and the trees from the text. Its JSON does not escape names."""
    text = booster.model_to_string(n_rounds).partition("\nend of trees\n")[0]
    return [
        dict(line.partition("=")[::2] for line in section.split("\n"))
        for section in text.split("\nTree=")
    ]


def _tree(section: dict[str, str]) -> _Tree:
    def numbers(key: str, dtype: type = int) -> np.ndarray:
        return np.array(section.get(key, "").split(), dtype)

    cut, kind = numbers("threshold", float), numbers("decision_type")
    ends, words = numbers("cat_boundaries"), numbers("cat_threshold").astype("<u4")
    chosen = {}
    for i in np.flatnonzero(kind & 1).tolist():
        bits = words[ends[int(cut[i])] : ends[int(cut[i]) + 1]].view(np.uint8)
        chosen[i] = np.flatnonzero(np.unpackbits(bits, bitorder="little")).tolist()
    children = np.array([numbers("left_child"), numbers("right_child")])
    leaves = numbers("leaf_value", float)
    return _Tree(numbers("split_feature"), cut, kind, children, chosen, leaves)


def _read(
    booster: Any, real: Callable[[Any], np.ndarray], refusal: Callable[..., str | None]
) -> Trees | Opaque:
    header, *sections = _sections(booster)
    objective, *options = header.get("objective", "custom").split()
    if objective not in _LINKS or "sqrt" in options:
        return Opaque(f"has the objective {header['objective']!r}.")
    if any(section.get("is_linear") == "1" for section in sections):
        return Opaque("has linear_tree set.")
    if _LINKS[objective] != "logistic" and header["num_tree_per_iteration"] != "1":
        return Opaque("has several outputs, and an objective of its own.")
    members = list(map(_tree, sections))
    missing = {kind for tree in members for kind in tree.missing[tree.kind & 1 == 0]}
    if missing >= {_ZERO, _NAN}:
        return Opaque("was fitted in part with zero_as_missing, and in part without.")
    n_outputs = int(header["num_tree_per_iteration"])
    n_rounds = len(members) // n_outputs

    # For each categorical feature, its categories and the code of each.
    known: dict[int, dict[Any, int]] = dict(_fitted_codes(booster, header))
    # After init_model, those are the last fit's codes alone.
    is_continued, forgets = n_rounds > booster.params.get("num_iterations", 0), set()
    splits = [(tree, i) for tree in members for i in tree.chosen]
    for tree, i in splits:
        codes = known.setdefault(int(tree.feature[i]), {})
        is_continued |= not codes.keys() >= {*tree.chosen[i]}
        codes.update({code: code for code in tree.chosen[i]})
    for tree, i in splits:
        # Fit took negative and rare codes for missing values, and noted only that.
        if is_continued or tree.missing[i]:
            forgets.add(int(tree.feature[i]))
    if declared := booster.pandas_categorical:
        if len(known) != len(declared):
            return Opaque("reads other columns as categories than the frame declares.")
        known = {
            j: {value: i for i, value in enumerate(values)}
            for j, values in zip(sorted(known), declared, strict=True)
        }

    slope = float(dict(o.partition(":")[::2] for o in options).get("sigmoid", 1))
    return Trees(
        [_nodes(t, known, i % n_outputs, n_outputs) for i, t in enumerate(members)],
        real,
        _LINKS[objective],
        scale=slope / n_rounds if "average_output" in header else slope,
        gaps=[(-_NEAR_ZERO, np.nextafter(_NEAR_ZERO, 1))] * (_ZERO in missing),
        categories={j: list(codes) for j, codes in known.items()},
        truncates_codes=bool(known) and not declared,
        forgets=() if declared else forgets,
        refusal=refusal,
    )


def _fitted_codes(
    booster: Any, header: dict[str, str]
) -> Iterator[tuple[int, dict[Any, int]]]:
    """Yield each categorical feature, with the codes that fit has noted."""
    # One that was loaded from a file has the second spelling.
    spellings = map(booster.params.get, ("categorical_column", "categorical_feature"))
    listed = next(filter(None, spellings), ())
    for j, info in enumerate(header["feature_infos"].split()):
        if info != "none" and not info.startswith("["):
            yield j, {c: c for c in sorted(map(int, info.split(":"))) if c >= 0}
        elif j in list(listed):
            yield j, {}


def _nodes(
    tree: _Tree, known: dict[int, dict[Any, int]], index: int, n_outputs: int
) -> Nodes:
    """Put the leaves after the splits."""
    subsets = {
        i: np.isin([*known[tree.feature[i]].values(), -1], chosen)
        for i, chosen in tree.chosen.items()
    }
    # A feature that had no missing values in fit reads one as 0.
    missing_left = np.where(tree.missing, tree.kind & 2, tree.cut >= 0) > 0
    missing_left[list(subsets)] = False
    limit = np.nextafter(np.where(tree.kind & 1, 0, tree.cut), np.inf)
    sides = np.where(tree.children < 0, len(limit) + ~tree.children, tree.children)
    after = 0, len(tree.leaves)
    left, right = (np.pad(side, after, constant_values=-1) for side in sides)
    feature, limit, missing_left = (
        np.pad(part, after) for part in (tree.feature, limit, missing_left)
    )
    values = for_class(np.r_[0 * tree.kind, tree.leaves], index, n_outputs)
    return Nodes(feature, limit, left, right, missing_left, values, subsets)


def _refusal(forest: Trees, features: Rows) -> str | None:
    # It pairs its lists of categories with a pandas frame's category columns, in order.
    expected = [] if forest.truncates_codes else list(forest.categories)
    if category_columns(features.data) != expected:
        return (
            "LightGBM reads other columns as categories than those that have pandas' "
            "category dtype here. Give that dtype, unordered, to just those, as in fit."
        )
    limits = abs(forest.nodes.limit[forest.nodes.left >= 0])
    is_rounded = not features.is_frame and features.dtypes[0] in "iIlLqQ"
    if is_rounded and ((limits >= 2**24) & (limits < 1e299)).any():
        return (
            "LightGBM rounds an array of integers to float32, and has splits beyond "
            "2**24. Cast X to float64."
        )
    return None


def _native_refusal(forest: Trees, features: Rows) -> str | None:
    if not features.is_frame and features.dtypes[0] == "O":
        return "LightGBM rounds an array of objects to float32. Cast X to float64."
    return _refusal(forest, features)
