"""Values for the listed settings that no recipe draws.

Flags and named options need none here, if scikit-learn's constraints spell them out.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.covariance import LedoitWolf
from sklearn.feature_selection import chi2, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from skorch.dataset import Dataset
from torch.utils.data import DataLoader


@dataclass(frozen=True)
class FromData:
    """A value, as a function of the rows and labels that the estimator is fitted on."""

    value: Callable


class With:
    """A value that works, or has an effect, only beside these other settings."""

    def __init__(self, value, **others):
        self.value, self.others = value, others


class NegatedRows(Dataset):
    def transform(self, X, y):
        return super().transform(-X, y)


class DoubledRows(DataLoader):
    def __iter__(self):
        return ((2 * X, y) for X, y in super().__iter__())


def per_column(*values):
    return FromData(lambda X, y: np.resize(values, X.shape[1]).tolist())


def _directions(X, y):
    """LightGBM aborts the process if a column of categories has one."""
    has_categories = any(str(dtype) == "category" for dtype in getattr(X, "dtypes", ()))
    return tuple(np.resize([0] if has_categories else [1, 0, -1], X.shape[1]).tolist())


def _turned_around(logits):
    return torch.stack([logits.sigmoid(), 1 - logits.sigmoid()], dim=1)


def _spaced(feature, category):
    return f"{feature} {category}"


def _each(names, values):
    return dict.fromkeys(names.split(), values)


PRIORS = FromData(
    lambda X, y: np.r_[0.7, [0.3 / (len(set(y)) - 1)] * (len(set(y)) - 1)]
)
N_OUTPUTS = FromData(lambda X, y: len(set(y)) if len(set(y)) > 2 else 1)
# Only a regressor's targets hold a 5.
SCORING = FromData(lambda X, y: "r2" if 5 in y.tolist() else "accuracy")
METRIC = FromData(lambda X, y: "R2" if 5 in y.tolist() else "Accuracy")
FITTED = FromData(lambda X, y: FrozenEstimator(RidgeClassifier().fit(X, y)))
FIRST_TWO = FromData(lambda X, y: [tuple(getattr(X, "columns", "ab")[:2])])
BAGGED = {"bagging_freq": 1, "bagging_fraction": 0.8}

# fmt: off
# By setting. A class takes those of the values that its constraints allow.
SHARED = {
    **_each("C intercept_scaling coef0 gamma", [0.1, 10.0]),
    **_each("tol ccp_alpha min_impurity_decrease min_weight_fraction_leaf", [0.002]),
    **_each("eps l1_ratio beta_1 beta_2 momentum eta0 epsilon alpha", [0.5, 0.02]),
    **_each("power_t validation_fraction threshold", [0.3]),
    **_each("""cv degree iterated_power min_features_to_select min_samples_leaf n_iter
            n_iter_no_change n_oversamples norm_order step""", [2]),
    **_each("batch_size cache_size max_fun max_iter max_leaf_nodes", [8]),
    # More workers would cost time, and sum a forest's votes in any order.
    **_each("n_components n_jobs random_state", [1]),
    **_each("class_prior priors", [PRIORS]),
    **_each("alpha_1 alpha_2 alpha_init jitter lambda_1 lambda_2 lambda_init", [0.01]),
    **_each("max_n_alphas n_alphas n_subsamples threshold_lambda", [10]),
    "n_nonzero_coefs": [1],
    "noise_variance": [1.0],
    "quantile": [0.3],
    "solver_options": [{"presolve": False}],
    "alphas": [(0.01, 5.0)],
    "class_weight": ["balanced"],
    "covariance_estimator": [With(LedoitWolf(), solver="eigen", shrinkage=None)],
    "feature_name_combiner": [_spaced],
    "fun_args": [{"alpha": 1.5}],
    "importance_getter": ["coef_"],
    "inv_kw_args": [{}],
    "inverse_func": [np.expm1],
    "l1_ratios": [With((0.5,), solver="saga")],
    "max_features": [1, 0.5],
    "max_samples": [With(0.8, bootstrap=True)],
    "memory": ["cache"],
    "min_samples_split": [3],
    "monotonic_cst": [per_column(1, 0, -1)],
    "oob_score": [With(True, bootstrap=True)],
    "prefit": [With(True, estimator=FITTED)],
    "score_func": [chi2, f_regression],
    "scoring": [SCORING],
    "shrinkage": [With("auto", solver="eigen", covariance_estimator=None)],
    "subsample": [0.8, 30],
    "verbose": [True],
    "verbose_feature_names_out": [False],
    "w_init": [With(np.ones((1, 1)), n_components=1, whiten="unit-variance")],
}
LOGISTIC = {
    "penalty": [With("l1", solver="saga")],
    "l1_ratio": [With(0.5, solver="saga"), With(1.0, solver="saga")],
    "dual": [With(True, solver="liblinear")],
    "intercept_scaling": [With(10.0, solver="liblinear")],
    "solver": ["saga", "newton-cg"],
}
BOOSTERS = {
    **_each("""colsample_bytree colsample_bynode eta learning_rate max_delta_step
            skip_drop""", [0.7]),
    **_each("max_cat_threshold scale_pos_weight seed", [2]),
    **_each("early_stopping_rounds nthread", [1]),
    "device": ["cpu"], "importance_type": ["gain"], "max_bin": [16], "max_leaves": [5],
    "monotone_constraints": [FromData(_directions)], "num_class": [N_OUTPUTS],
    "reg_alpha": [0.01], "subsample": [0.7],
}
UNSTOPPED = _each("callbacks early_stopping_rounds", [])
BALANCED = {"sampling_strategy": ["all", "majority"], "replacement": [True, False]}
# By class, or else by library. These come before the shared ones.
OWN = {
    "DPMLPClassifier": {
        "classes": [FromData(lambda X, y: sorted({*y.tolist()}))],
        "image_shape": [FromData(lambda X, y: (1, X.shape[1]))],
    },
    "GradientBoostingClassifier": {"criterion": ["squared_error"]},
    "LinearSVC": {"penalty": [With("l1", dual=False, loss="squared_hinge")]},
    "LogisticRegression": LOGISTIC,
    "LogisticRegressionCV": LOGISTIC,
    "NeuralNetBinaryClassifier": {"predict_nonlinearity": [_turned_around]},
    "sklearn.OrdinalEncoder": {
        "handle_unknown": [With("use_encoded_value", unknown_value=-1)],
    },
    "RidgeClassifier": {"solver": ["svd", "lsqr", "sparse_cg", With("sag", max_iter=8)]},
    "SequentialFeatureSelector": {"tol": [With(0.01, n_features_to_select="auto")]},
    "sklearn.TargetEncoder": {"shuffle": [With(False, random_state=None)]},
    "TunedThresholdClassifierCV": {"scoring": ["accuracy"]},
    "XGBRFClassifier": UNSTOPPED,
    "XGBRFRegressor": UNSTOPPED | {"num_class": [1]},
    "XGBRegressor": {"num_class": [1]},
    "OrthogonalMatchingPursuitCV": {"max_iter": [1]},
    "GradientBoostingRegressor": {"criterion": ["squared_error"]},
    "HistGradientBoostingRegressor": {"quantile": [With(0.3, loss="quantile")]},
    "HuberRegressor": {"epsilon": [2.0]},
    "LGBMRegressor": {"num_class": [1]},
    "Ridge": {"solver": ["svd", "lsqr", "sparse_cg", With("sag", max_iter=8)]},
    "RidgeCV": {"store_cv_results": [With(True, cv=None)]},
    "imblearn": BALANCED,
    "JamesSteinEncoder": {"model": ["pooled", "beta"]},
    "NestedCVWrapper": {"shuffle": [With(False, random_state=None)]},
    "category_encoders": {
        **_each("binomial_target drop_invariant normalize randomized", [True]),
        **_each("a m quantile regularization sigma smoothing", [0.3]),
        **_each("base index_start max_sample n_components", [3]),
        "handle_missing": ["return_nan", "error"], "return_df": [False],
        "handle_unknown": ["return_nan", "error"], "min_group_size": [6, 0.3],
        "min_group_name": [With("small", min_group_size=6)], "quantiles": [(0.1, 0.5, 0.9)],
        "combine_min_nan_groups": [With(v, min_group_size=6) for v in ("force", False)],
        "composite_cols": [FIRST_TWO], "keep_components": [True], "delimiter": ["r"],
        "use_cat_names": [True], "hash_method": ["sha1"],
        "process_creation_method": ["spawn"],
    },
    "CategoricalImputer": {"imputation_method": ["frequent"], "fill_value": ["filler"]},
    "CountFrequencyEncoder": {"encoding_method": ["frequency"]},
    "DecisionTreeEncoder": {"unseen": ["raise", With("encode", fill_value=0.5)]},
    "EndTailImputer": {"imputation_method": ["iqr", "max"]},
    "WoEEncoder": {"unseen": ["raise"]},
    "feature_engine.OrdinalEncoder": {"encoding_method": ["arbitrary"]},
    "StringSimilarityEncoder": {"missing_values": ["ignore", "raise"]},
    "feature_engine": {
        **_each("drop_last drop_last_binary return_object", [True]),
        **_each("fold max_n_categories precision top_categories", [2]),
        **_each("arbitrary_number fill_value smoothing", [7]),
        "missing_values": ["ignore"], "unseen": ["encode", "raise"], "tail": ["left"],
        "imputation_method": ["mean"], "missing_only": [False], "scoring": ["r2"],
        "encoding_method": ["ordered"], "replace_with": ["filler"], "threshold": [0.5],
        "seed": [With("observation", random_state=["x0"])], "seeding_method": ["multiply"],
    },
    "catboost": {
        **_each("""allow_const_label boost_from_average has_time langevin posterior_sampling
                silent""", [True]),
        **_each("""best_model_min_trees early_stopping_rounds leaf_estimation_iterations
                max_ctr_complexity metric_period min_child_samples min_data_in_leaf od_wait
                one_hot_max_size scale_pos_weight""", [2]),
        **_each("""bagging_temperature colsample_bylevel l2_leaf_reg model_size_reg od_pval
                random_strength reg_lambda rsm""", [0.7]),
        **_each("border_count max_bin", [16]),
        **_each("max_leaves num_leaves", [With(4, grow_policy="Lossguide")]),
        **_each("custom_loss custom_metric eval_metric", [METRIC]),
        **_each("use_best_model verbose", [False]),
        "auto_class_weights": ["Balanced"], "boosting_type": ["Plain", "Ordered"],
        "bootstrap_type": ["No", "Bernoulli"], "cat_features": [[]], "devices": ["0"],
        "class_names": [FromData(lambda X, y: sorted({*y.tolist()})[::-1])],
        "class_weights": [FromData(lambda X, y: [1 + k for k in range(len({*y}))])],
        "classes_count": [With(3, loss_function="MultiClass")], "eval_fraction": [0.3],
        "feature_border_type": ["Median"], "feature_weights": [per_column(1.0, 0.5)],
        "ignored_features": [[0]], "leaf_estimation_backtracking": ["No"],
        "leaf_estimation_method": ["Gradient"], "logging_level": ["Silent"],
        "model_shrink_rate": [0.1], "od_type": ["Iter"], "score_function": ["L2"],
        "monotone_constraints": [FromData(lambda X, y: list(_directions(X, y)))],
        "sampling_frequency": ["PerTree"], "task_type": ["CPU"], "train_dir": ["cache"],
        "subsample": [With(0.8, bootstrap_type="Bernoulli")], "used_ram_limit": ["1gb"],
    },
    "lightgbm": BOOSTERS | {
        **_each("""deterministic extra_trees first_metric_only force_col_wise
                force_row_wise is_unbalance linear_tree pred_early_stop use_quantized_grad
                zero_as_missing""", [True]),
        **_each("boost_from_average enable_bundle feature_pre_filter", [False]),
        **_each("""cat_l2 cegb_penalty_split lambda_l1 lambda_l2 min_child_weight
                min_gain_to_split min_split_gain min_sum_hessian_in_leaf""", [0.002]),
        **_each("""cegb_tradeoff feature_fraction feature_fraction_bynode monotone_penalty
                path_smooth sigmoid""", [0.7]),
        **_each("""bagging_seed data_random_seed drop_seed early_stopping
                early_stopping_round extra_seed feature_fraction_seed min_data
                min_data_in_leaf num_threads""", [1]),
        **_each("num_boost_round num_iterations num_leaves", [4]),
        **_each("bagging_fraction neg_bagging_fraction pos_bagging_fraction subsample",
                [With(0.8, subsample_freq=1)]),
        **_each("bagging_freq subsample_freq", [With(1, subsample=0.8)]),
        **_each("other_rate top_rate", [With(0.4, data_sample_strategy="goss")]),
        **_each("uniform_drop xgboost_dart_mode", [With(True, boosting_type="dart")]),
        **_each("""gpu_device_id gpu_platform_id min_data_per_groups min_samples_leaf
                random_seed""", [1]),
        **_each("gpu_use_dp silent two_round unbalance verbose_eval", [True]),
        **_each("gamma l1_regularization l2_regularization lambda min_hessian", [0.002]),
        **_each("histogram_pool_size max_bins", [16]),
        **_each("max_iter num_leaf num_round num_trees", [4]),
        **_each("shrinkage_rate sub_feature", [0.7]),
        **_each("bagging sub_row", [With(0.8, subsample_freq=1)]),
        **_each("eval_metric metrics", ["binary_error"]), "tree_learner": ["serial"],
        **_each("alpha fair_c poisson_max_delta_step", [0.7]), "reg_sqrt": [True],
        "tweedie_variance_power": [1.2],
        "boosting": ["dart", With("rf", **BAGGED)], "data_sample_strategy": ["goss"],
        "device_type": ["cpu"], "drop_rate": [With(0.9, boosting_type="dart")],
        "early_stopping_min_delta": [With(0.01, early_stopping_round=1)],
        "feature_contri": [per_column(1.0, 0.5)], "importance_type": ["gain"],
        "interaction_constraints": [[[0]]], "max_bin_by_feature": [per_column(16, 4)],
        "max_drop": [With(1, boosting_type="dart")], "metric": ["binary_error"],
        "monotone_constraints_method": ["advanced"], "subsample_for_bin": [20],
        "objective": ["binary", "cross_entropy", "cross_entropy_lambda"], "verbosity": [-1],
    },
    "xgboost": BOOSTERS | {
        **_each("alpha gamma lambda min_split_loss", [0.01]),
        **_each("base_score colsample_bylevel", [0.7]),
        **_each("use_label_encoder validate_parameters", [False]),
        **_each("silent single_precision_histogram verbose", [True]),
        **_each("min_child_samples n_thread num_boost_round num_leaves", [4]),
        "huber_slope": [With(2.0, objective="reg:pseudohubererror")],
        "quantile_alpha": [With(0.3, objective="reg:quantileerror")],
        "tweedie_variance_power": [With(1.2, objective="reg:tweedie")],
        "metric": ["auc"], "predictor": ["cpu_predictor"],
        "booster": ["dart", "dart", "gblinear"], "eval_metric": ["auc"],
        "feature_types": [per_column("q")], "feature_weights": [per_column(1.0, 0.5)],
        "grow_policy": ["lossguide"], "interaction_constraints": ["[[0]]"],
        "missing": [0.0, -1.0], "sampling_method": ["uniform"], "verbosity": [0],
        "multi_strategy": [With("multi_output_tree", tree_method="hist")],
        "normalize_type": [With("forest", booster="dart", rate_drop=0.5)],
        "objective": ["binary:logitraw", "binary:hinge"],
        "one_drop": [With(1, booster="dart")], "rate_drop": [With(0.5, booster="dart")],
        "sample_type": [With("weighted", booster="dart", rate_drop=0.5)],
    },
    "skorch": {
        "callbacks": ["disable"], "dataset": [NegatedRows], "device": [torch.device("cpu")],
        "iterator_train": [DoubledRows], "iterator_valid": [DoubledRows], "lr": [0.1],
        "optimizer": [torch.optim.Adam], "predict_nonlinearity": [None, None, torch.neg],
        "torch_load_kwargs": [{"weights_only": True}], "use_caching": [False],
        "warm_start": [True],
    },
}
# fmt: on
with suppress(ImportError):
    from imblearn.over_sampling import RandomOverSampler

    BALANCED["sampler"] = [RandomOverSampler(random_state=0)]
with suppress(ImportError):
    from xgboost.callback import LearningRateScheduler

    OWN["xgboost"]["callbacks"] = [[LearningRateScheduler([1.0, 0.5, 0.2])]]
