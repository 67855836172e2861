"""The private recipe for the credit table."""

import skpca_robust as sr

DELTA = 1e-5
SCHEMA = {
    "Seniority": (0, 60),
    "Time": (0, 120),
    "Age": (18, 100),
    "Expenses": (0, 300),
    "Income": (0, 1000),
    "Assets": (0, 500_000),
    "Debt": (0, 50_000),
    "Amount": (0, 10_000),
    "Price": (0, 20_000),
    "Home": ["ignore", "other", "owner", "parents", "priv", "rent"],
    "Marital": ["divorced", "married", "separated", "single", "widow"],
    "Records": ["no", "yes"],
    "Job": ["fixed", "freelance", "others", "partime"],
}


def pipeline(seed, hidden=()):
    mlp = sr.DPMLPClassifier(
        hidden,
        classes=[False, True],
        class_weight="balanced",
        max_grad_norm=2,
        learning_rate=0.02,
        random_state=seed,
    )
    return sr.make_pipeline(sr.DPPCA(standardize=True, random_state=seed), mlp)
