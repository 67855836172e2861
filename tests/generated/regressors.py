"""The regressors to draw from, and what lets the oracle ask one."""

from contextlib import suppress

import numpy as np
import torch
from sklearn import ensemble, neighbors, svm, tree
from sklearn import linear_model as lin
from sklearn.base import BaseEstimator
from sklearn.neural_network import MLPRegressor
from skorch import NeuralNetRegressor

from .heads import MOSTLY
from .modules import UNTRAINED, Cast, draw_bare_module
from .settings import vary
from .steps import Recipe
from .trees import BOOSTED, CATBOOST, HISTOGRAMS, LIGHTGBM, XGBOOST, Members, respelt

# Whole, for the steps that take them for classes; and positive, for a logarithmic link.
TARGETS = [1, 2, 5]

# fmt: off
FEW = {"max_iter": [10]}
FOLDED = {"cv": [2], **FEW}
KERNEL = {"kernel": ["linear"] * 7 + ["rbf"], "max_iter": [200]}
REGRESSORS = [
    *[Recipe(kind, fit_intercept=MOSTLY) for kind in (
        lin.LinearRegression, lin.Ridge, lin.RidgeCV, lin.Lars,
        lin.OrthogonalMatchingPursuit)],
    Recipe(lin.LassoLarsIC),
    *[Recipe(kind, alpha=[0.01], **FEW) for kind in (
        lin.Lasso, lin.ElasticNet, lin.LassoLars, lin.PoissonRegressor,
        lin.GammaRegressor)],
    *[Recipe(kind, alphas=[2], **FOLDED) for kind in (lin.LassoCV, lin.ElasticNetCV)],
    *[Recipe(kind, **FOLDED) for kind in (lin.LarsCV, lin.LassoLarsCV)],
    *[Recipe(kind, **FEW) for kind in (
        lin.BayesianRidge, lin.ARDRegression, lin.HuberRegressor, lin.SGDRegressor,
        svm.LinearSVR)],
    Recipe(lin.OrthogonalMatchingPursuitCV, cv=[2]),
    Recipe(lin.QuantileRegressor, alpha=[0.0]),
    Recipe(lin.TheilSenRegressor, max_subpopulation=[10], **FEW),
    Recipe(lin.TweedieRegressor, power=[0, 1.5], link=["auto", "log", "identity"], **FEW),
    Recipe(svm.SVR, **KERNEL),
    Recipe(svm.NuSVR, nu=[0.5, 0.2], **KERNEL),
    *[Recipe(MLPRegressor, hidden_layer_sizes=[(3,), (), (3, 2)], max_iter=[5],
             activation=[*["relu"] * 4, "identity", "tanh"], learning_rate_init=[0.05],
             loss=["squared_error", "squared_error", "poisson"])] * 8,
    # The library cannot read this one, so it only calls its `predict`.
    *[Recipe(neighbors.KNeighborsRegressor, n_neighbors=[1, 3], algorithm=["kd_tree"])] * 2,
]
DEPTH = {"max_depth": [None, None, 4]}
FOREST = {"n_estimators": [2, 3], "bootstrap": [False, True], **DEPTH}
ROBUST = ["squared_error", "squared_error", "absolute_error"]
STOCK = [
    Recipe(tree.DecisionTreeRegressor, **DEPTH),
    Recipe(tree.ExtraTreeRegressor, **DEPTH),
    Recipe(ensemble.RandomForestRegressor, **FOREST),
    Recipe(ensemble.ExtraTreesRegressor, **FOREST),
    Recipe(ensemble.GradientBoostingRegressor, n_estimators=[2, 3], init=[None, "zero"],
           loss=[*ROBUST, "huber"], **BOOSTED),
    Recipe(ensemble.HistGradientBoostingRegressor, loss=[*ROBUST, "poisson", "gamma"],
           **HISTOGRAMS),
]
BOOSTERS = []
with suppress(ImportError):
    from lightgbm import LGBMRegressor

    BOOSTERS.append(Recipe(
        LGBMRegressor, objective=[None, None, "l1", "huber", "poisson", "tweedie"],
        **LIGHTGBM))
with suppress(ImportError):
    from xgboost import XGBRegressor, XGBRFRegressor

    BOOSTERS += [Recipe(
        kind, objective=["reg:squarederror"] * 2 + ["reg:absoluteerror", "reg:gamma"],
        **XGBOOST) for kind in (XGBRegressor, XGBRFRegressor)]
with suppress(ImportError):
    from catboost import CatBoostRegressor

    BOOSTERS += respelt(Recipe(
        CatBoostRegressor, loss_function=["RMSE", "MAE", "Poisson"], **CATBOOST))
TREE_REGRESSORS = [
    *STOCK,
    *BOOSTERS,
    Recipe(ensemble.BaggingRegressor, estimator=STOCK, n_estimators=[2, 3],
           max_features=[1.0, 0.6]),
    Recipe(ensemble.VotingRegressor, estimators=[Members(STOCK + BOOSTERS[:2])],
           weights=[None, [1, 2, 0.5]]),
]
# fmt: on


def draw_skorch_regressor(draw, features, n_targets):
    module = draw_bare_module(draw, features, 1).module
    module.insert(0, Cast(next(module.parameters()).dtype))
    if draw.chance("sigmoid", 0.3):
        module.append(torch.nn.Sigmoid())
    criterion = draw.pick("criterion", [torch.nn.MSELoss, torch.nn.L1Loss])
    net = NeuralNetRegressor(module, criterion=criterion, **UNTRAINED)
    return vary(draw, net, UNTRAINED)


class Predicted(BaseEstimator):
    """Gives the oracle one class, and a regressor's number for its second score."""

    classes_ = np.arange(2)

    def __init__(self, regressor):
        self.regressor = regressor

    def decision_function(self, X):
        return np.ravel(self.regressor.predict(X))

    def predict(self, X):
        return np.zeros(len(self.decision_function(X)), int)
