"""What scikit-learn's and LightGBM's exporters write by default, against their own predictions."""

from pathlib import Path

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from lociq.inference.onnx import OnnxClassifier
from lociq.model.onnx_check import read_onnx

pytestmark = pytest.mark.filterwarnings("ignore:Attribute `prob:FutureWarning")  # in skl2onnx

ROWS = np.random.default_rng(0).normal(20, 2, (150, 4)).astype(np.float32)
ESTIMATORS = {
    "SVC": lambda: make_pipeline(StandardScaler(), SVC()),
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "tree": DecisionTreeClassifier,
    "boosting": lambda: GradientBoostingClassifier(n_estimators=5),
}


def states(names):
    return np.array(names)[ROWS[:, : len(names)].argmax(axis=1)]


def predicted(exported, names):
    Path("m.onnx").write_bytes(exported.SerializeToString())
    classifier = OnnxClassifier(read_onnx(Path("m.onnx")), 4, [str(name) for name in names])
    return np.array(names)[classifier.posteriors(ROWS).argmax(axis=1)].tolist()


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("names", [["run", "idle"], ["c", "a", "b"]], ids=len)
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_scikit_learn(kind, names, precision):
    fitted = ESTIMATORS[kind]().fit(ROWS, states(names))
    exported = to_onnx(fitted, ROWS[:1].astype(precision))
    assert predicted(exported, names) == fitted.predict(ROWS).tolist()


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("names", [["run", "idle"], [0, 1], [2, 1], [-1, 1]], ids=str)
def test_a_two_class_svc_has_its_scores_reversed(names, zipmap):
    fitted = SVC().fit(ROWS, states(names))
    exported = to_onnx(fitted, ROWS[:1], options={"zipmap": zipmap})
    assert predicted(exported, names) == fitted.predict(ROWS).tolist()


@pytest.mark.parametrize("names", [[0, 1], ["c", "a", "b"]], ids=len)
def test_lightgbm(names):
    fitted = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(ROWS, states(names))
    exported = convert_lightgbm(fitted, initial_types=[("x", FloatTensorType([None, 4]))])
    assert predicted(exported, names) == fitted.predict(ROWS).tolist()


@pytest.mark.parametrize(
    ("estimator", "columns", "cause"),
    [
        (LogisticRegression(), [2, 0, 1, 3], "and guessing 0.3"),
        (SVC(decision_function_shape="ovo"), [0, 1, 2, 3], "one probability for each class"),
    ],
    ids=["columns in another order", "scores of pairs"],
)
def test_train_refuses_a_model_that_would_mislead(lociq, estimator, columns, cause):
    labels = states(["a", "b", "c"])
    rows = (f"{','.join(map(str, row))},{label}\n" for row, label in zip(ROWS, labels, strict=True))
    Path("t.csv").write_text("w,x,y,z,label\n" + "".join(rows))
    exported = to_onnx(estimator.fit(ROWS[:, columns], labels), ROWS[:1])
    Path("m.onnx").write_bytes(exported.SerializeToString())
    outcome = lociq("train", "t.csv", "-o", "m", "--onnx", "m.onnx", "--onnx-at", "device")
    assert outcome.status == 1 and cause in outcome.err
    assert not Path("m").exists()
