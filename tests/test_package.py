"""The package as a whole: its import, its layers and its command."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.utils import all_estimators

import skpca_robust
from skpca_robust import __main__ as quick_start
from skpca_robust.__main__ import main

SOURCE = Path(skpca_robust.__file__).parent
# Imports point down this list.
LAYERS = [
    *(
        "report",
        "plot",
        "search",
        "audit",
        "evaluation",
        "export",
        "training",
        "attacks",
        "verify",
    ),
    *("privacy", "convert", "graph", "transformers", "mechanisms", "threat", "data"),
]


def test_what_needs_no_torch_loads_none():
    heavy = {"ctgan", "foolbox", "matplotlib", "skl2onnx", "torch"}
    code = (
        "import sys, skpca_robust as sr; "
        "sr.DPPCA, sr.Threat, sr.MembershipInferenceAttack, sr.datasets.fetch_mnist; "
        f"print(*{heavy} & set(sys.modules))"
    )
    run = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert (run.stdout.strip(), run.stderr) == ("", "")


def test_each_folder_is_a_layer_and_little_lies_at_the_root():
    assert {path.parent.name for path in SOURCE.glob("*/*.py")} == set(LAYERS)
    assert len(list(SOURCE.glob("_[a-z]*.py"))) <= 3


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    imported = set()
    for path in (SOURCE / layer).rglob("*.py"):
        depth = len(path.relative_to(SOURCE).parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
                imported.add((node.module or "skpca_robust").split(".")[0])
    assert imported
    assert not imported & {"skpca_robust", *LAYERS[: LAYERS.index(layer)]}


# The quick start builds a search, and training subclasses a pipeline and a skorch net.
BUILT = {
    "__main__.py": {"GridSearchCV", "Pipeline"},
    "export": {"LabelEncoder"},  # ONNX has an operator of this name.
    "training": {"Pipeline", "NeuralNet", "NeuralNetClassifier"}
    | {"HistGradientBoostingClassifier"},
}


def third_party_names(path, classes):
    """Yield each class that the code names, also in a string that stands for one."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    ours = {
        alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.level
        for alias in node.names
    }
    for node in ast.walk(tree):
        for field in ("id", "attr", "name", "value"):
            if isinstance(name := getattr(node, field, None), str):
                yield from {name.rpartition(".")[2]} & classes - ours


def test_only_convert_names_another_librarys_steps_and_classifiers():
    classes = {name for name, _ in all_estimators()}
    classes |= {"LGBMClassifier", "XGBClassifier", "XGBRFClassifier", "NeuralNet"}
    classes |= {"NeuralNetClassifier", "NeuralNetBinaryClassifier"}
    named = {
        path.relative_to(SOURCE): {*third_party_names(path, classes)}
        for path in SOURCE.rglob("*.py")
        if path.name != "__init__.py"
    }
    assert "StandardScaler" in named[Path("convert/_columnwise.py")]
    assert {
        path: names
        for path, names in named.items()
        if path.parts[0] != "convert" and names - BUILT.get(path.parts[0], set())
    } == {}


@pytest.mark.parametrize("name", skpca_robust.__all__)
def test_each_public_docstring_points_onward(name):
    text = getattr(skpca_robust, name).__doc__
    assert all(f"{part}\n" in text for part in ("See Also", "Examples"))


def test_quick_start_prints_the_search_and_saves_its_figure(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(quick_start, "has_extra", lambda name: False)
    main(["--figure", str(tmp_path / "m.png")])
    output = capsys.readouterr().out
    table = [
        tuple(map(float, row))
        for row in re.findall(r"(\d+) +([\d.]+)% +([\d.]+)%\n", output)
    ]
    assert len(table) == 5
    assert all(robust < clean for _, clean, robust in table)
    assert f"Best m: {max(table, key=lambda row: row[2])[0]:.0f}." in output
    assert re.search(r"at least [5-9]\d\.\d%|[5-9]\d\.\d% \(exact\)", output)
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")
    assert output.endswith("pip install '.[dp]'\n")


def test_quick_start_ends_with_a_model_that_is_private_and_proved(capsys):
    pytest.importorskip("dp_accounting")
    quick_start._search_privately("digits", *quick_start._digits(False))
    output = capsys.readouterr().out
    assert (
        7.9 < float(re.search(r"Private: epsilon (\S+) at delta 1e-05", output)[1]) <= 8
    )
    assert re.search(r"Best m: \d+\..*\n.*robust accuracy [\d.]+% \(exact\)", output)


def test_quick_start_refuses_a_bad_figure_path_before_searching(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["--figure", str(tmp_path / "missing" / "m.png")])
    assert "folder that exists" in capsys.readouterr().err
