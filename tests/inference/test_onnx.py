import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from lociq.common.errors import LociqError
from lociq.inference.onnx import OnnxClassifier, onnxruntime_fault
from tests.support.onnx_models import export, forest, linear

ROWS = np.random.default_rng(0).standard_normal((150, 4)).astype(np.float32)
KIND = ROWS[:, :3].argmax(axis=1)
WEIGHTS = np.random.default_rng(1).standard_normal((4, 3))


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    ("labels", "classes", "columns"),
    [
        (["idle", "run", "walk"], ["walk", "idle", "run"], [2, 0, 1]),
        ([1, 2, 10], ["1", "10", "2"], [0, 2, 1]),
        ([0, 1, 2], ["idle", "run", "walk"], [0, 1, 2]),
        ([0, 1, 2], ["1", "10", "2"], [0, 2, 1]),
    ],
)
def test_columns_follow_the_classes(labels, classes, columns, zipmap):
    fitted = RandomForestClassifier(5, random_state=0).fit(ROWS, np.array(labels)[KIND])
    model = OnnxClassifier(export(fitted, ROWS, zipmap=zipmap), 4, classes)
    expected = fitted.predict_proba(ROWS)[:, columns]
    np.testing.assert_allclose(model.posteriors(ROWS), expected, atol=1e-5)


@pytest.mark.parametrize("batch", [None, 1, 7])
@pytest.mark.parametrize("then", [None, "Softmax", "LogSoftmax"])
def test_networks_give_probabilities(then, batch):
    model = OnnxClassifier(linear(WEIGHTS, then=then, batch=batch), 4, ["a", "b", "c"])
    np.testing.assert_allclose(model.posteriors(ROWS), softmax(ROWS @ WEIGHTS, axis=1), atol=1e-5)
    assert model.posteriors(ROWS[:0]).shape == (0, 3)


@pytest.mark.parametrize("then", [None, "Sigmoid"])
def test_one_column_scores_the_second_class(then):
    model = OnnxClassifier(linear(WEIGHTS[:, :1], then=then), 4)
    second = expit(ROWS @ WEIGHTS[:, 0])
    np.testing.assert_allclose(model.posteriors(ROWS), np.c_[1 - second, second], atol=1e-5)


def test_logits_that_look_like_probabilities_are_still_logits():
    model = OnnxClassifier(linear(np.eye(2)), 2)
    assert model.posteriors(np.float32([[0.25, 0.75]]))[0, 1] == pytest.approx(expit(0.5))


def test_missing_values_spoil_only_their_own_rows():
    rows = ROWS[:3].copy()
    rows[0, 1], rows[1] = np.nan, np.inf
    logistic = export(LogisticRegression().fit(ROWS, KIND), ROWS)
    for blob in (linear(WEIGHTS), logistic, forest(ROWS, KIND)):
        model = OnnxClassifier(blob, 4)
        np.testing.assert_allclose(model.posteriors(rows).sum(axis=1), 1)
        np.testing.assert_allclose(model.posteriors(rows)[2], model.posteriors(ROWS)[2], atol=1e-6)


@pytest.mark.parametrize(
    ("features", "classes", "zipmap", "cause"),
    [
        (5, None, True, "takes 4 features, but a reading has 5"),
        (4, ["a", "b"], True, "scores 3 classes, but there are 2"),
        (4, ["a", "b", "z"], True, "classes are a, b, c, not a, b, z"),
        (4, ["x", "y", "z"], False, "not x, y, z"),
    ],
)
def test_a_model_for_other_data_is_refused(features, classes, zipmap, cause):
    blob = forest(ROWS, np.array(["a", "b", "c"])[KIND], zipmap=zipmap)
    with pytest.raises(LociqError, match=cause):
        OnnxClassifier(blob, features, classes)


def test_other_bytes_are_refused_quietly(capfd):
    with pytest.raises(LociqError, match="cannot load"):
        OnnxClassifier(b"not a model", 4)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("import os; os.kill(os.getpid(), 9)", "crashes on import"),
        ("raise ImportError('libstdc++ is too old')", "libstdc++ is too old"),
        ("raise ModuleNotFoundError(\"No module named 'onnxruntime'\")", "is not installed"),
    ],
)
def test_a_broken_onnxruntime_is_found_out_in_a_child(source, fault, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert fault in onnxruntime_fault()


def test_onnxruntime_loads_late_with_its_telemetry_off(tmp_path):
    (tmp_path / "model.onnx").write_bytes(linear(WEIGHTS))
    script = """
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
from lociq.inference.onnx import OnnxClassifier, onnxruntime_fault
assert onnxruntime_fault() is None and "onnxruntime" not in sys.modules
seen = []
def watch(event, args):
    if event == "import" and args[0] == "onnxruntime":
        seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
OnnxClassifier(open("model.onnx", "rb").read(), 4)
assert seen == ["1"] and "onnx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
