"""The page, read back as a browser would read it."""

import re
import warnings
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder

import skpca_robust as sr
from skpca_robust.data._rows import Rows
from skpca_robust.report import _findings, _write
from skpca_robust.report._provenance import fingerprint
from tests.graph.hand_made import line

RNG = np.random.default_rng(0)
Y = np.arange(200) % 2
X = Y[:, None] * [0.3, 3000] + RNG.normal(size=(200, 2)) * [0.1, 1000]
THREAT = sr.Threat(eps=1, bounds=None, feature_scale=[0.2, 200])
MODELS = {"old": line([10, 0], -1.5), "new": line([0, 0.001], -1.5)}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.words, self.rows = [], [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        self.words.append(data)
        if self.tags[-1:] in (["td"], ["th"]) and data.strip():
            self.rows[-1].append(data.strip())

    @property
    def curves(self):
        labels = (text for key, text in self.attributes if key == "aria-label")
        return [label.rpartition(": ")[2].split(", ") for label in labels]


@pytest.fixture
def write(tmp_path):
    def written(models=MODELS, X=X, y=Y, threat=THREAT, **params):
        path = tmp_path / "page.html"
        result = sr.write_report(path, models, X, y, threat=threat, **params)
        return Page(path), result

    return written


def test_the_figures_are_those_of_the_closed_form(write):
    page, result = write()
    signs, shares = 2 * Y - 1, np.linspace(0, 1, 5)
    for (name, model), reach, curve in zip(
        MODELS.items(), [2, 0.2], page.curves, strict=True
    ):
        margins = signs * model.decision_function(X)
        truth = [f"{np.mean(margins > reach * share):.1%}" for share in shares]
        assert curve == truth
        assert [name, truth[0], f"{truth[-1]} (exact)"] in [r[:3] for r in page.rows]
    same = sr.compare_robustness(MODELS, X, Y, threat=THREAT, certify=True)
    assert result.to_dict() == same.to_dict()
    low, high = same.lead_interval["new"]
    assert f"{100 * low:+.1f} to {100 * high:+.1f}" in page.text
    assert "its accuracy is better than that of old" in page.text
    assert all(line in page.text for line in str(THREAT).split("\n- "))
    assert f"skpca_robust {sr.__version__}" in page.text
    assert "Privacy" not in page.text


def test_an_example_is_a_row_beside_its_change(write):
    page, _ = write({"old": MODELS["old"]}, max_samples=50, n_examples=2)
    rows = [*map(int, re.findall(r"Row (\d+), true class", page.text))]
    shown = [row[1:] for row in page.rows if row[0] == "column 0"][1:]
    old, new = np.array(shown, float).T
    np.testing.assert_allclose(old, X[rows, 0], rtol=1e-5)
    assert len(rows) == 2
    assert ((old > 0.15) == Y[rows]).all()
    assert ((new > 0.15) != Y[rows]).all()


def tell_tale(rows):
    # One of these blames a file of this library.
    for level in range(1, 12):
        warnings.warn(
            f"Odd value {np.asarray(rows)[0, 0]:.6g} ({level})", stacklevel=level
        )
    return rows


@pytest.mark.filterwarnings("ignore:.*Odd value")
def test_without_examples_no_cell_appears(write):
    model = make_pipeline(FunctionTransformer(tell_tale).fit(X), MODELS["old"])
    cells = [f"{abs(value):.6g}" for value in X[:20].flat]
    for n_examples, has_cells in [(3, True), (0, False)]:
        page, _ = write({"a": model}, X[:20], Y[:20], n_examples=n_examples)
        assert any(cell in page.text for cell in cells) == has_cells
        assert ("Typical change" in page.text) == has_cells
        assert "Warning: " in page.text


def test_a_model_that_cannot_be_proved_is_attacked_and_wins_no_verdict(write):
    front = make_column_transformer(("passthrough", [1]))
    models = {
        "old": MODELS["old"],
        "bayes": make_pipeline(front, GaussianNB()).fit(X, Y),
    }
    page, result = write(models, max_samples=40)
    assert result.results["old"].certified is not None
    assert result.lead_interval["bayes"][0] > 0
    for words in (
        "old: exact",
        "bayes: only attacked",
        "seems better",
        "(GaussianNB) is",
    ):
        assert words in page.text
    assert "by more than chance" not in page.text
    starred = [row[0] for row in page.rows if row[-1].endswith("*")]
    assert starred == ["bayes"] * 2
    assert "\\" not in page.text


def test_users_text_stays_text_and_nothing_is_fetched(write):
    odd = ["<script>alert(1)</script>", "$x^2$ & 収入 {{ 7*7 }}", '"><img src=//a.b>']
    table = pd.DataFrame({odd[0]: X[:, 0], odd[1]: np.where(Y, odd[2], "b")})
    front = make_column_transformer(
        (OneHotEncoder(), [odd[1]]), remainder="passthrough"
    )
    y = np.where(Y, odd[1], odd[2])
    model = make_pipeline(front, LogisticRegression()).fit(table, y)
    threat = sr.Threat(
        bounds=None, mutable=odd[:2], categorical=[odd[1]], classes=[odd[1]]
    )
    page, _ = write({odd[2]: model, ("</svg>", "\ud800\x1b"): model}, table, y, threat)
    assert all(text in page.text for text in odd)
    assert not {"script", "img", "link", "iframe"} & {*page.tags}
    links = [text for key, text in page.attributes if key in ("href", "src")]
    assert all(link.startswith("#") for link in links)
    assert "url(" not in page.text


@pytest.mark.parametrize(
    "params",
    [
        {"metric": "balanced_accuracy", "sample_weight": 1 + Y, "certify": False},
        {"metric": "recall"},
        {"metric": "recall", "max_fpr": 0.1},
        {"metric": "roc_auc", "random_state": None, "max_samples": 80},
        {"metric": "average_precision"},
        {"metric": "neg_mean_absolute_error"},
        {"metric": "neg_root_mean_squared_error"},
    ],
    ids=lambda params: params["metric"],
)
def test_each_metrics_curve_runs_from_its_clean_score_to_its_attacked_one(
    write, params
):
    models, is_error = MODELS, params["metric"].startswith("neg_")
    if is_error:
        models = {n: LinearRegression().fit(X[:n], Y[:n]) for n in (4, 200)}
    page, _ = write(models, y=Y + 0.5 * is_error, **params)
    for row, curve in zip(page.rows[1:3], page.curves, strict=True):
        assert row[1] == curve[0] != curve[-1]
        assert curve[-1] in row[2]
    assert ("A lower" in page.text) == is_error != ("A higher" in page.text)
    assert ("False-positive rate" in page.text) == (params["metric"] == "recall")
    assert "Row " in page.text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "params", [{}, {"metric": "roc_auc"}], ids=["labels", "scores"]
)
def test_a_curve_stays_flat_until_a_whole_step_fits(write, params):
    rows, y = np.arange(40.0)[:, None] % 4, np.arange(40) % 4 // 2
    threat = sr.Threat(eps=1, bounds=None, integer=[0])
    page, _ = write({"a": line([1], -1.5)}, rows, y, threat, **params)
    whole, fallen = ("1.000", "0.500") if params else ("100.0%", "50.0%")
    assert page.curves == [[whole] * 4 + [fallen]]
    assert "Warning" not in page.text


@pytest.mark.parametrize("params", [{"metric": "recall"}, {"metric": "roc_auc"}])
def test_the_positive_class_is_named(write, params):
    y = np.where(Y, "fine", "bad")
    models = {"a": LogisticRegression().fit(X, y)}
    assert (
        "rows of class “bad”" in write(models, y=y, pos_label="bad", **params)[0].text
    )


def test_a_range_that_is_left_open_shows_both_its_ends(write):
    model = MLPClassifier((30, 30), solver="lbfgs", random_state=0)
    rows = X / [0.1, 1000]
    model.fit(rows[:60], Y[:60])
    threat = sr.Threat(eps=1.5, bounds=None)
    page, found = write({"a": model}, rows[:20], Y[:20], threat, metric="roc_auc")
    result = found.results["a"]
    assert result.certified_score < result.attacked_score
    assert "a: proved within a range" in page.text
    assert "exact" not in page.text.lower()
    assert page.words.count(f"{result.certified_score:.3f}") == 1


def test_swaps_alone_have_no_curve_and_several_norms_have_one(write):
    rows = sparse.csr_array(np.eye(2)[Y])
    page, _ = write({"a": line([-1, 1], 0)}, rows, Y, sr.Threat(categorical=[[0, 1]]))
    assert "no curve to draw" in page.text
    page, _ = write(threat=sr.Threat(("l1", "l2"), (0.2, 0.1), bounds=None))
    assert len(page.curves) == 2


@pytest.mark.parametrize("seed", [None, 987654])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_private_model_has_its_report_and_the_page_claims_none(write, seed):
    model = sr.make_pipeline(
        Normalizer(),
        sr.DPPCA(1, data_norm=1, random_state=seed),
        sr.DPMLPClassifier((), classes=[0, 1], n_steps=5),
    ).fit(X, Y)
    page, _ = write({"private": model, "old": MODELS["old"]}, max_samples=8)
    assert repr(sr.privacy_report(model)).splitlines()[0] in page.text
    assert ("NOT PRIVATE" in page.text) == bool(seed)
    assert "This page itself is not private" in page.text
    assert "987654" not in page.text


def test_the_largest_radius_is_scored_once_and_progress_shows(
    write, monkeypatch, capsys
):
    radii, real = [], _findings.scores_at

    def scores_at(scorer, threat, limits, *data):
        radii.extend(radius for ((_, radius),) in limits)
        return real(scorer, threat, limits, *data)

    monkeypatch.setattr(_findings, "scores_at", scores_at)
    write()
    assert (radii, capsys.readouterr().err) == ([0, 0.25, 0.5, 0.75] * 2, "")
    write(verbose=1)
    assert "new: curve" in capsys.readouterr().err


def test_a_bad_path_is_refused_before_any_work(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "page.html"):
        with pytest.raises(ValueError, match="a folder that exists"):
            sr.write_report(
                path, {"unfitted": LogisticRegression()}, X, Y, threat=THREAT
            )
    with pytest.raises(TypeError, match="It comes first"):
        sr.write_report(MODELS, X, Y, "page.html", threat=THREAT)


def test_a_failure_leaves_the_earlier_file_whole(write, tmp_path, monkeypatch):
    (path := tmp_path / "page.html").write_text("earlier")
    path.chmod(0o600)
    with pytest.raises(ValueError, match="Model 'unfitted'"):
        write(MODELS | {"unfitted": LogisticRegression()})
    with monkeypatch.context() as patch:
        patch.setattr(_write, "render", lambda *_: "no encoding has \ud800")
        with pytest.raises(UnicodeError):
            write()
    assert (path.read_text(), [*tmp_path.iterdir()]) == ("earlier", [path])
    assert "In short" in write()[0].text
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_fingerprint_follows_the_values_and_not_the_container():
    cells, y = {"a": [1, None, 3], "b": ["7", None, "x"]}, np.arange(3)
    frame = pd.DataFrame(cells)
    same = [frame, pl.DataFrame(cells), frame.astype({"a": "Int8", "b": "category"})]
    assert len({fingerprint(Rows(table), y) for table in same}) == 1
    others = [frame[::-1], frame.fillna({"a": 0}), frame.replace("7", "07")]
    others += [frame, frame.rename(columns={"a": "c"})]
    found = {fingerprint(Rows(table), y) for table in others}
    assert len(found | {fingerprint(Rows(frame), y[::-1])}) == 6
