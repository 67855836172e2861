"""The regressors whose margin is dense layers. Their scores are 0 and that margin."""

from typing import Any

import numpy as np
from sklearn import linear_model as lin
from sklearn import svm
from sklearn.neural_network import MLPRegressor

from ..graph._links import Name
from ..graph._ops import Opaque
from ._classifiers import KERNEL, PERCEPTRON, layer_of, perceptron, support_vectors
from ._registry import regressor
from ._scores import Scores

_ITERATED = "fit_intercept max_iter tol"
_DESCENT = f"{_ITERATED} precompute copy_X positive random_state selection"
_FOLDS = "cv n_jobs verbose"
_ANGLES = "fit_intercept verbose precompute eps copy_X"
_BAYESIAN = (
    f"{_ITERATED} alpha_1 alpha_2 lambda_1 lambda_2 compute_score copy_X verbose"
)
_GENERALISED = f"{_ITERATED} alpha solver warm_start verbose"
_STOCHASTIC = f"""{_ITERATED} loss epsilon shuffle verbose random_state early_stopping
    validation_fraction n_iter_no_change warm_start average"""


@regressor(lin.LinearRegression, "fit_intercept copy_X tol n_jobs positive")
@regressor(lin.Ridge, f"{_ITERATED} alpha copy_X solver positive random_state")
@regressor(
    lin.RidgeCV,
    "alphas fit_intercept scoring cv gcv_mode store_cv_results alpha_per_target",
)
@regressor(lin.Lasso, f"{_DESCENT} alpha warm_start")
@regressor(lin.ElasticNet, f"{_DESCENT} alpha warm_start l1_ratio")
@regressor(lin.LassoCV, f"{_DESCENT} {_FOLDS} eps alphas n_alphas")
@regressor(lin.ElasticNetCV, f"{_DESCENT} {_FOLDS} eps alphas n_alphas l1_ratio")
@regressor(lin.Lars, f"{_ANGLES} n_nonzero_coefs fit_path jitter random_state")
@regressor(lin.LarsCV, f"{_ANGLES} {_FOLDS} max_iter max_n_alphas")
@regressor(
    lin.LassoLars, f"{_ANGLES} alpha max_iter fit_path positive jitter random_state"
)
@regressor(lin.LassoLarsCV, f"{_ANGLES} {_FOLDS} max_iter max_n_alphas positive")
@regressor(lin.LassoLarsIC, f"{_ANGLES} criterion max_iter positive noise_variance")
@regressor(
    lin.OrthogonalMatchingPursuit, "n_nonzero_coefs tol fit_intercept precompute"
)
@regressor(lin.OrthogonalMatchingPursuitCV, f"{_FOLDS} copy fit_intercept max_iter")
@regressor(lin.BayesianRidge, f"{_BAYESIAN} alpha_init lambda_init")
@regressor(lin.ARDRegression, f"{_BAYESIAN} threshold_lambda")
@regressor(lin.HuberRegressor, f"{_ITERATED} epsilon alpha warm_start")
@regressor(lin.QuantileRegressor, "quantile alpha fit_intercept solver solver_options")
@regressor(
    lin.TheilSenRegressor,
    f"{_ITERATED} max_subpopulation n_subsamples random_state n_jobs verbose",
)
@regressor(
    lin.SGDRegressor, f"{_STOCHASTIC} penalty alpha l1_ratio learning_rate eta0 power_t"
)
@regressor(
    svm.LinearSVR,
    f"{_ITERATED} epsilon C loss intercept_scaling dual verbose random_state",
)
def _linear(model: Any, link: Name = "identity") -> Scores | Opaque | None:
    if np.ndim(model.coef_) > 1 and model.coef_.shape[0] > 1:
        return None
    return Scores.of_layers([layer_of(model)], method="predict", link=link)


@regressor(lin.PoissonRegressor, _GENERALISED)
@regressor(lin.GammaRegressor, _GENERALISED)
@regressor(lin.TweedieRegressor, f"{_GENERALISED} power link")
def _generalised(model: Any) -> Scores | Opaque | None:
    link = getattr(model, "link", "log")
    is_plain = link == "identity" or (link == "auto" and model.power <= 0)
    return _linear(model, "identity" if is_plain else "exp")


@regressor(svm.SVR, f"{KERNEL} C epsilon")
@regressor(svm.NuSVR, f"{KERNEL} C nu")
def _support_vectors(model: Any) -> Scores | Opaque | None:
    return support_vectors(model, method="predict")


@regressor(MLPRegressor, f"{PERCEPTRON} loss", guides_attacks=True)
def _perceptron(model: Any) -> Scores | Opaque | None:
    if model.n_outputs_ > 1:
        return None
    return perceptron(model, method="predict", link=model.out_activation_)
