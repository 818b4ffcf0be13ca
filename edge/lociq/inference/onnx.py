"""Running a user's ONNX classifier, however it was exported. Needs onnxruntime, never `onnx`."""

import os
import signal
import subprocess
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints, Readings
from lociq.common.errors import LociqError
from lociq.inference.child import run_python
from lociq.inference.softmax import softmax

_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}
_SCORE_TYPES = ("seq(map(", "tensor(float", "tensor(double")
_LABEL_TYPES = ("tensor(string)", "tensor(int64)")
_BATCH_ROWS = 2048
_MAX_FIXED_BATCH_ROWS = 4096
_IMPORT_TIMEOUT_S = 120


def onnxruntime_fault() -> str | None:
    """Why onnxruntime cannot be used here, or None. Each call starts a process.

    On some boards the import dies of an illegal instruction, which no `except` can catch.
    """
    try:
        child = run_python("-c", "import onnxruntime", timeout_s=_IMPORT_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return "onnxruntime hangs on import"
    if child.returncode == 0:
        return None
    if child.returncode < 0:
        return f"onnxruntime crashes on import ({signal.strsignal(-child.returncode)})"
    cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if cause.endswith("No module named 'onnxruntime'"):
        return "onnxruntime is not installed"
    return f"onnxruntime fails on import ({cause})"


class OnnxClassifier:
    """Class probabilities from a model that takes rows of `features` numbers.

    The model may give a ZipMap, probabilities, logits, or one column for the second of two
    classes. Without `classes`, the columns keep the model's order, and `classes` names them as
    far as the model tells.
    """

    def __init__(self, blob: bytes, features: int, classes: Sequence[str] | None = None) -> None:
        self._session = _open(blob)
        self._input, self._dtype, self._fixed_rows = _input_of(self._session, features)
        self._outputs = [_score_output(self._session)]

        # Whether scores are logits is settled once, so that no row's answer depends on its batch.
        scales = np.repeat([0, 0.1, 1, 10, 1e3, 1e5], 8)[:, None]
        probe = np.random.default_rng(0).standard_normal((len(scales), features)) * scales
        first = self._run(self._outputs, probe[: self._fixed_rows or 2])
        self._keys: list[Any] | None = list(first[0]) if isinstance(first, list) else None
        scores = self._scores(probe)
        self._logits = bool((np.abs(scores[np.isfinite(scores)] - 0.5) > 0.501).any())

        width = max(2, scores.shape[1])
        if classes is not None and len(classes) != width:
            raise LociqError(
                f"the ONNX model scores {width} classes, but there are {len(classes)} "
                f"({_some(classes)}); train it on the same labels"
            )
        labels = self._keys or self._unlisted_labels(probe, width, classes)
        self.classes = tuple(map(str, labels) if classes is None else classes)
        self._columns = list(range(width)) if classes is None else _match(labels, classes)
        self._labels, self._class_of_label = labels, np.argsort(self._columns).astype(np.int64)
        if self._logits and scores.shape[1] == 2 and self._is_reversed(probe, scores):
            self._columns.reverse()

    def own_labels(self, rows: Readings) -> Ints | None:
        """What the model's label output says, as indices into `classes`, if that can be told."""
        columns = self._labelled_columns(rows)
        return None if columns is None else self._class_of_label[columns]

    def posteriors(self, rows: Readings, unscored: float | None = None) -> Floats:
        """One row of probabilities per reading.

        Missing values reach the model as NaN, since many know what to do with them. A reading
        that the model cannot score gets `unscored` in every column, or else equal probabilities.
        """
        if not len(rows):
            return np.empty((0, len(self.classes)))
        scores = self._scores(rows)
        with np.errstate(invalid="ignore", divide="ignore"):
            if scores.shape[1] == 1:
                scores = np.hstack([np.zeros_like(scores) if self._logits else 1 - scores, scores])
            # Classes are few, and NumPy reduces a short last axis slowly.
            by_class = np.ascontiguousarray(scores.T[self._columns])
            if self._logits:
                by_class = softmax(by_class, axis=0)
            np.maximum(by_class, 0.0, out=by_class)
            by_class /= by_class.sum(axis=0)
        by_class[:, np.isnan(by_class).any(axis=0)] = unscored or 1 / len(by_class)
        return np.ascontiguousarray(by_class.T)

    def _is_reversed(self, probe: Floats, scores: Floats) -> bool:
        """skl2onnx gives a two-class SVC the right label, and each class the other's score."""
        columns = self._labelled_columns(probe)
        if columns is None or not np.allclose(scores[:, 0], -scores[:, 1], equal_nan=True):
            return False
        return bool(np.mean(scores.argmax(axis=1) == columns) < 0.5)

    def _labelled_columns(self, rows: NDArray[Any]) -> Ints | None:
        """For each row, the place of its label among the model's labels."""
        outputs = [out.name for out in self._session.get_outputs() if out.type in _LABEL_TYPES]
        if not outputs:
            return None
        step, said = self._fixed_rows or _BATCH_ROWS, []
        for start in range(0, len(rows), step):
            batch = rows[start : start + step]
            said += self._run(outputs[:1], batch).ravel().tolist()[: len(batch)]
        if len(said) != len(rows) or not set(said) <= set(self._labels):
            return None
        return np.array([self._labels.index(label) for label in said], np.int64)

    def _scores(self, rows: NDArray[Any]) -> Floats:
        step = self._fixed_rows or _BATCH_ROWS
        return np.concatenate([self._batch(rows[i : i + step]) for i in range(0, len(rows), step)])

    def _batch(self, rows: NDArray[Any]) -> Floats:
        output = self._run(self._outputs, rows)
        fed = self._fixed_rows or len(rows)
        if self._keys and len(self._keys) > 1:
            columns = (map(itemgetter(key), output) for key in self._keys)
            output = np.array([np.fromiter(one, np.float64, len(output)) for one in columns]).T
        elif self._keys:
            raise LociqError("the ONNX model knows one class only; train it on two or more")
        if not output.size or (fed > 1 and output.shape[:1] != (fed,)):
            raise LociqError(
                f"the ONNX model answers {fed} readings with an array of shape {output.shape}; "
                "export a classifier that gives one row of scores per reading"
            )
        return np.asarray(output, np.float64).reshape(fed, -1)[: len(rows)]

    def _run(self, outputs: list[str], rows: NDArray[Any]) -> Any:
        if len(rows) < self._fixed_rows:
            rows = np.resize(rows, (self._fixed_rows, rows.shape[1]))
        feed: dict[str, Any] = {self._input: np.ascontiguousarray(rows, self._dtype)}
        try:
            return self._session.run(outputs, feed)[0]
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise LociqError(
                f"the ONNX model fails on rows of {rows.shape[1]} features ({_brief(error)}); "
                "export it for the trace's feature columns"
            ) from error

    def _unlisted_labels(
        self, probe: Floats, width: int, classes: Sequence[str] | None
    ) -> list[Any]:
        """The columns' labels where no ZipMap lists them. scikit-learn keeps its classes sorted."""
        outputs = [out for out in self._session.get_outputs() if out.type in _LABEL_TYPES]
        if not outputs or classes is None:
            return list(range(width))
        said = set(self._run([outputs[0].name], probe[: self._fixed_rows or None]).ravel().tolist())
        if outputs[0].type == "tensor(string)":
            return sorted(classes if said <= set(classes) else said)
        numbers = {int(name) for name in classes if name.removeprefix("-").isdecimal()}
        return sorted(numbers) if said <= numbers and len(numbers) == width else list(range(width))


def _open(blob: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        raise LociqError(
            f"an ONNX model needs onnxruntime ({error}); install lociq with the extra [onnx]"
        ) from error
    options = onnxruntime.SessionOptions()
    # Idle worker threads spin, and a row's sum must not depend on how many there are.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(
            blob, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise LociqError(
            f"onnxruntime {onnxruntime.__version__} cannot load the model ({_brief(error)}); "
            "export it again, with standard operators and an opset that this version knows"
        ) from error


def _input_of(session: Any, features: int) -> tuple[str, type, int]:
    """The input's name, its type, and its batch size if that is fixed, or else 0."""
    inputs = session.get_inputs()
    remedy = f"export it with one input of floats, of shape [None, {features}]"
    if len(inputs) != 1:
        raise LociqError(f"the ONNX model has {len(inputs)} inputs; {remedy}")
    name, kind, shape = inputs[0].name, inputs[0].type, inputs[0].shape or [None, None]
    if kind not in _INPUT_TYPES or len(shape) != 2:
        raise LociqError(f"the ONNX model takes a {kind} of shape {shape}; {remedy}")
    rows, width = (size if isinstance(size, int) else 0 for size in shape)
    if width not in (0, features):
        raise LociqError(
            f"the ONNX model takes {width} features, but a reading has {features}; {remedy}"
        )
    if rows > _MAX_FIXED_BATCH_ROWS:
        raise LociqError(f"the ONNX model takes only batches of {rows} rows; {remedy}")
    return name, _INPUT_TYPES[kind], rows


def _score_output(session: Any) -> str:
    outputs = [out for out in session.get_outputs() if out.type.startswith(_SCORE_TYPES)]
    if not outputs:
        raise LociqError(
            "the ONNX model gives no scores; export it with probabilities or logits as an output"
        )
    hinted = [out for out in outputs if "prob" in out.name.lower() or "logit" in out.name.lower()]
    return str((hinted or outputs)[0].name)


def _match(labels: list[Any], classes: Sequence[str]) -> list[int]:
    """For each class, the model's column."""
    try:
        values = [float(name) for name in classes]
    except ValueError:
        values = []
    for wanted in (list(classes), values):
        if set(wanted) == set(labels):
            return [labels.index(label) for label in wanted]
    if set(labels) == set(range(len(classes))):
        # Whoever numbered the classes 1, 2 … 10 did not mean 10 to stand second.
        ranks = np.argsort(np.argsort(values)).tolist() if values else range(len(classes))
        return [labels.index(rank) for rank in ranks]
    raise LociqError(
        f"the ONNX model's classes are {_some(labels)}, not {_some(classes)}; "
        "train it on the same labels"
    )


def _some(names: Sequence[Any]) -> str:
    return ", ".join(map(str, names[:8])) + (" …" if len(names) > 8 else "")


def _brief(error: Exception) -> str:
    return " ".join(str(error).split(" : ")[-1].split())[-200:]
