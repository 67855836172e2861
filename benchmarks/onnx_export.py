"""How far onnxruntime is from predict on held-out rows, and what an export costs.

The credit table is ``tables/credit.csv`` in the folder that SKPCA_ROBUST_DATA names.
Memory is read from /proc, so the costs need Linux.
"""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from onnxruntime import InferenceSession
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import manual_seed, nn
from xgboost import XGBClassifier

from skpca_robust import (
    DerivedColumns,
    PCAProjector,
    RobustMLPClassifier,
    make_pipeline,
    to_onnx,
)

from . import tables
from ._results import report
from ._timing import timed

DTYPES = {"tensor(string)": object, "tensor(double)": "d", "tensor(float)": "f"}
WORDS = ["Home", "Marital", "Records", "Job"]
RATIOS = {
    "Financed": "Amount / Price",
    "Cover": "(Income - Expenses) / (Amount / Time)",
}


def lightgbm():
    return LGBMClassifier(verbose=-1, n_jobs=1)


def difference(name, model, sample, rows):
    session = InferenceSession(to_onnx(model, sample).SerializeToString())
    feed = {
        i.name: np.asarray(rows if i.name == "X" else rows[[i.name]], DTYPES[i.type])
        for i in session.get_inputs()
    }
    label, probabilities = session.run(None, feed)
    largest = abs(probabilities - model.predict_proba(rows)).max()
    return {
        "model and rows": name,
        "rows": len(rows),
        "labels that differ": int((label != model.predict(rows)).sum()),
        "largest difference in a probability": f"{largest:.0e}",
    }


def credit(rng):
    X, y = tables.credit()
    model = tables.pipeline(tables.network(tables.THREAT)).fit(X[:3000], y[:3000])
    new = X[3000:].copy()
    yield difference("credit, adversarial network", model, X[:100], new)
    for name in WORDS:
        new[name] = new[name].mask(rng.random(len(new)) < 0.1, "unseen")
    for name in [*WORDS, "Income", "Assets", "Debt", "Amount", "Price"]:
        new[name] = new[name].mask(rng.random(len(new)) < 0.2)
    yield difference("the same, with 20% missing and 10% unseen", model, X[:100], new)


def with_ratios(**training):
    """Return three models of the credit table. The trees get its missing values."""

    def pipeline(numbers, head):
        words = OneHotEncoder(handle_unknown="ignore")
        encode = make_column_transformer((words, WORDS), remainder=numbers)
        return make_pipeline(DerivedColumns(RATIOS), encode, head)

    scaled = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    network = tables.network(None).set_params(**training)
    return {
        "logistic regression": pipeline(scaled, LogisticRegression()),
        "LightGBM": pipeline("passthrough", lightgbm()),
        "network": pipeline(scaled, network),
    }


def ratios():
    X, y = tables.credit()
    for name, model in with_ratios().items():
        model.fit(X[:3000], y[:3000])
        yield difference(f"credit with two ratios, {name}", model, X[:100], X[3000:])


def trees():
    X, y = tables.credit()
    X, y = (
        X.astype(dict.fromkeys(WORDS, "category")),
        np.unique(y, return_inverse=True)[1],
    )
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), WORDS), remainder=StandardScaler()
    )
    xgboost = XGBClassifier(enable_categorical=True, n_jobs=1)
    for name, model in {
        "scaled, forest": make_pipeline(encode, RandomForestClassifier(random_state=0)),
        "native categories, histogram boosting": HistGradientBoostingClassifier(),
        "native categories, LightGBM": lightgbm(),
        "native categories, XGBoost": xgboost,
        "that XGBoost, isotonic on five folds": CalibratedClassifierCV(
            xgboost, method="isotonic"
        ),
    }.items():
        model.fit(X[:3000], y[:3000])
        yield difference(f"credit, {name}", model, X[:100], X[3000:])


def timestamps(rng):
    X = pd.DataFrame({"at": 1.7e9 + rng.uniform(0, 60, 3000), "x": rng.random(3000)})
    model = make_pipeline(StandardScaler(), PCAProjector(2), tables.network(None))
    model.fit(X[:1000], X["at"][:1000] > 1.7e9 + 60 * X.x[:1000])
    yield difference("a column within 60 of 1.7e9", model, X[:100], X[1000:])


def digits():
    X, y = load_digits(return_X_y=True)
    manual_seed(0)
    module = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 10))
    own = RobustMLPClassifier(module=module, learning_rate=0.01, random_state=0)
    for name, head, rows in [
        ("digits, float32 rows", tables.network(None), np.float32(X / 16)),
        ("digits, a user's module", own, X / 16),
    ]:
        model = make_pipeline(PCAProjector(16), head).fit(rows[:1000], y[:1000])
        yield difference(name, model, rows[:100], rows[1000:])


def text(n_rows, n_columns, n_categories=3):
    rng = np.random.default_rng(0)
    words = np.array([f"w{i}" for i in range(n_categories)], object)
    X = pd.DataFrame(rng.choice(words, (n_rows, n_columns))).add_prefix("c")
    return make_pipeline(OneHotEncoder(), LogisticRegression(max_iter=20)), X


def many_categories(n_rows, n_columns):
    return text(n_rows, n_columns, 2000)


def boosted(n_rows, n_columns):
    X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    return make_pipeline(StandardScaler(), lightgbm()), pd.DataFrame(X).add_prefix("c")


def megabytes(field):
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        / 1024
    )


def measure(model, X):
    """Return the seconds of an export, and how far it raises the resident memory."""
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before = megabytes("VmRSS")
    _, seconds = timed(lambda: to_onnx(model, X))
    return seconds, megabytes("VmHWM") - before


def cost(name, build, n_rows, n_columns):
    """Export in a process of its own, where no memory is left from the one before."""
    row = {"model": name, "rows": n_rows, "columns": n_columns}
    for size, shape in {
        "": (n_rows, n_columns),
        ", 10 x columns": (n_rows, 10 * n_columns),
        ", 10 x rows": (10 * n_rows, n_columns),
    }.items():
        model, X = build(*shape)
        model.fit(X, np.arange(len(X)) % 2)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            seconds, memory = pool.submit(measure, model, X).result()
        row |= {f"seconds{size}": round(seconds, 2), f"MB{size}": round(memory)}
    return row


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    report("onnx", [*credit(rng), *ratios(), *trees(), *timestamps(rng), *digits()])
    costs = [
        cost("text, logistic regression", text, 4000, 30),
        cost("2,000 categories in each column", many_categories, 4000, 1),
        cost("scaler, LightGBM", boosted, 4000, 20),
    ]
    report("onnx-cost", costs)
