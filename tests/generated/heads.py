"""The classifiers to draw from, but for trees and modules."""

from sklearn import ensemble, naive_bayes, neighbors, svm
from sklearn import linear_model as lin
from sklearn.discriminant_analysis import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier

import skpca_robust as sr

from .steps import OFF, Recipe
from .trees import Members

MOSTLY = [True] * 5 + [False]

# fmt: off
RIDGE = Recipe(lin.RidgeClassifier, fit_intercept=MOSTLY, alpha=[1.0, 1e-3], copy_X=MOSTLY)
LOGISTIC = Recipe(lin.LogisticRegression, fit_intercept=MOSTLY, max_iter=[15],
                  solver=["lbfgs", "saga", "newton-cholesky"], C=[1.0, 100.0])
SVM = {
    "kernel": ["linear"] * 7 + ["rbf"], "max_iter": [200], "break_ties": OFF,
    "decision_function_shape": ["ovr", "ovo"], "class_weight": [None, "balanced"],
}
SVC = Recipe(svm.SVC, C=[1.0, 100.0], probability=[False] * 3 + [True], **SVM)
HEADS = [
    RIDGE, LOGISTIC, LOGISTIC, SVC, SVC,
    Recipe(svm.NuSVC, nu=[0.5, 0.2], **SVM),
    Recipe(svm.LinearSVC, fit_intercept=MOSTLY, dual=[True], max_iter=[50],
           intercept_scaling=[1, 10], loss=["squared_hinge", "hinge"]),
    Recipe(lin.RidgeClassifierCV, fit_intercept=MOSTLY),
    Recipe(lin.LogisticRegressionCV, Cs=[1], cv=[2], max_iter=[10], refit=MOSTLY),
    Recipe(lin.SGDClassifier, loss=["hinge", "log_loss", "modified_huber"], max_iter=[5],
           average=OFF, penalty=["l2", "l1"], fit_intercept=MOSTLY),
    Recipe(lin.Perceptron, max_iter=[5], fit_intercept=MOSTLY),
    Recipe(getattr(lin, "PassiveAggressiveClassifier", lin.Perceptron), max_iter=[5]),
    Recipe(LinearDiscriminantAnalysis, solver=["svd", "lsqr", "eigen"]),
    Recipe(naive_bayes.MultinomialNB, fit_prior=MOSTLY),
    Recipe(naive_bayes.ComplementNB, norm=OFF),
    Recipe(OneVsRestClassifier, estimator=[RIDGE, LOGISTIC, SVC]),
    *[Recipe(MLPClassifier, hidden_layer_sizes=[(3,), (), (3, 2)], max_iter=[5],
             activation=[*["relu"] * 4, "identity", "tanh", "logistic"],
             learning_rate_init=[0.05])] * 2,
    *[Recipe(sr.RobustMLPClassifier, hidden_layer_sizes=[(), (3,), (3, 2)], max_epochs=[2],
             bottleneck=[None, None, 1], learning_rate=[0.05], validation_size=[None])] * 3,
    # Each new budget costs a calibration.
    Recipe(sr.DPMLPClassifier, hidden_layer_sizes=[(), (3,)], n_steps=[2], epsilon=[2.0],
           sampling_rate=[1.0], learning_rate=[0.05]),
]
SMOOTH = [LOGISTIC, Recipe(MLPClassifier, hidden_layer_sizes=[(3,)], max_iter=[5],
                           activation=["relu", "tanh"], learning_rate_init=[0.05])]
AVERAGES = [
    Recipe(ensemble.VotingClassifier, estimators=[Members(SMOOTH)], voting=["soft"],
           weights=[None, [1, 2, 0.5]]),
    Recipe(ensemble.BaggingClassifier, estimator=SMOOTH, n_estimators=[2, 3],
           max_features=[1.0, 0.6], bootstrap_features=OFF),
]
# The library cannot read these, so it only calls their `predict`.
OPAQUE = [
    Recipe(naive_bayes.GaussianNB),
    Recipe(neighbors.KNeighborsClassifier, n_neighbors=[1, 3], algorithm=["kd_tree"]),
    Recipe(svm.SVC, kernel=["rbf", "poly"], max_iter=[200]),
    Recipe(QuadraticDiscriminantAnalysis, reg_param=[0.1]),
    Recipe(ensemble.AdaBoostClassifier, estimator=[LOGISTIC], n_estimators=[3]),
    Recipe(ensemble.BaggingClassifier, estimator=[Recipe(naive_bayes.GaussianNB)],
           n_estimators=[3]),
]
# fmt: on
