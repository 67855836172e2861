"""Run the jobs of `beside` with the checkout that is on the path, by public names."""

import inspect
import json
import sys
import time
import warnings

import joblib

import skpca_robust as sr


def score(model, X, y, **settings):
    result = sr.RobustnessScorer(**settings).evaluate(model, X, y)
    return result.attacked_score, result.score if settings.get("certify") else None


def guard(model, X, y, threat, rows, size):
    guarded = sr.GuardedClassifier(model, threat=threat).fit(X, y)
    starts = range(0, len(rows), size)
    results = [guarded.check(rows[start : start + size]) for start in starts]
    n_suspect = sum(result.suspect.sum() for result in results)
    n_proved = sum(result.proved.sum() for result in results)
    return 1 - n_suspect / len(rows), n_proved / len(rows)


def fit(steps, name, X, y, **settings):
    kind = getattr(sr, name)
    known = {
        k: v for k, v in settings.items() if k in inspect.signature(kind).parameters
    }
    sr.make_pipeline(*steps, kind(**known)).fit(X, y)
    return None, None


def export(model, X):
    sr.to_onnx(model, X)
    return None, None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for path in sys.stdin:
        name, arguments, settings = joblib.load(path.strip())
        times = []
        # A short job is repeated, since its first run pays for imports.
        while sum(times) < (10 if len(times) < 2 else 0.5):
            start = time.process_time()
            figures = globals()[name](*arguments, **settings)
            times.append(time.process_time() - start)
        print(json.dumps([*figures, min(times)]), flush=True)
