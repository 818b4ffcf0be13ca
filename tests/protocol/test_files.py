"""Bundles, device parts and model files: what is damaged is refused, in little memory."""

import json
import random
import sys
import tracemalloc
import zlib
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from lociq.common.bundle import Format
from lociq.common.errors import MalformedError
from lociq.inference.backend import load_backend
from lociq.inference.bayes import Classifier
from lociq.inference.encoder import Encoder
from lociq.model import model as model_file
from lociq.model.model import Model
from lociq.protocol import part as part_file
from lociq.protocol.part import DevicePart
from tests.protocol.books import model_of, part_of, random_codebook, wandering

SAMPLE = Format("sample", b"TEST", version=3, max_bytes=64 << 20)
BOOK = random_codebook(0)
PART = part_of(
    BOOK,
    onnx_codebook=random_codebook(1, features=3),
    attachments={"onnx": b"net"},
    patience=np.eye(3, dtype=np.int8),
)
ODD_VALUES = [None, True, -1, 0, 2**70, 1e400, float("nan"), "", "\ud800", [], {}, [[]], ["a", 1]]


def wrap(kind, head, tail=b""):
    text = head if isinstance(head, bytes) else json.dumps(head).encode()
    return (
        kind.magic + bytes([kind.version]) + zlib.compress(len(text).to_bytes(4) + text + tail, 1)
    )


def unwrap(blob):
    body = zlib.decompress(blob[5:])
    end = 4 + int.from_bytes(body[:4])
    return json.loads(body[4:end]), body[end:]


@contextmanager
def allocating_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


@given(
    st.dictionaries(
        st.text(max_size=4),
        st_numpy.arrays(
            st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]),
            st_numpy.array_shapes(min_dims=0, min_side=0, max_side=3),
        ).map(np.transpose),
        max_size=3,
    )
)
def test_arrays_come_back_as_they_went(arrays):
    meta, back = SAMPLE.unpack(SAMPLE.pack({"é": [1.5, None]}, arrays))
    assert (meta, list(back)) == ({"é": [1.5, None]}, list(arrays))
    for name, array in back.items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
        assert array.flags.aligned and array.flags.writeable


@pytest.mark.parametrize("dtype", [object, "U3", ">i4", "f2"])
def test_nothing_is_written_that_could_not_be_read(dtype):
    with pytest.raises(TypeError, match="cannot hold"):
        SAMPLE.pack({}, {"a": np.zeros(2, dtype)})


@pytest.mark.parametrize(
    ("blob", "cause"),
    [
        (b"", "not a lociq sample"),
        (PART.blob, "not a lociq sample"),
        (b"TEST\x04", "format 4, but this lociq reads format 3"),
        (SAMPLE.pack({}, {})[:-1], "cut short"),
        (SAMPLE.pack({}, {}) + b"\0", "other bytes"),
        (wrap(SAMPLE, b"[" * 100_000), "damaged"),
        (wrap(SAMPLE, {"meta": {}, "arrays": [["a", "|O", [1]]]}, bytes(8)), "unknown type"),
        (wrap(SAMPLE, {"meta": {}, "arrays": [["a", "|u1", [-1]]]}, bytes(8)), "unknown type"),
        (wrap(SAMPLE, {"meta": {}, "arrays": [[5, "|u1", [1]]]}, bytes(1)), "name"),
        (wrap(SAMPLE, {"meta": {}, "arrays": [["a", "|u1", [1]]] * 2}, bytes(2)), "name"),
        (wrap(SAMPLE, {"meta": {}, "arrays": [["a", "<f8", [1 << 40]]]}), "limit of 64 MiB"),
        (wrap(SAMPLE, {"meta": {}, "arrays": [["a", "|u1", [60 << 20]]]}), "cut short"),
        (wrap(SAMPLE, {"meta": {}, "arrays": []}, bytes(16 << 20)), "other bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_takes_little_memory(blob, cause):
    # Python 3.14 follows nested lists for as long as its stack lasts, which takes 3 MB.
    most_bytes = 4 << 20 if cause == "damaged" and sys.version_info >= (3, 14) else 2 << 20
    with allocating_at_most(most_bytes), pytest.raises(MalformedError, match=cause):
        SAMPLE.unpack(blob)


def test_the_limit_holds_both_ways():
    small, arrays = replace(SAMPLE, max_bytes=1 << 20), {"a": np.zeros(1 << 20, np.uint8)}
    with pytest.raises(MalformedError, match="limit of 1 MiB"):
        small.pack({}, arrays)
    with pytest.raises(MalformedError, match="limit of 1 MiB"):
        small.unpack(SAMPLE.pack({}, arrays))


def test_a_part_keeps_its_id_under_another_compressor():
    blob = wrap(part_file.FORMAT, *unwrap(PART.blob))
    part = DevicePart.unpack(blob)
    assert (part.blob, part.id) == (blob, part_file.part_id(blob))
    assert replace(part, sensor_limits=None).blob == PART.blob != blob


@pytest.mark.parametrize(
    "change",
    [
        {"cut_axis": BOOK.cut_axis + 8},
        {"cut_step": BOOK.cut_step + 1},
        {"cut_count": BOOK.cut_count + 1},
        {"roots": BOOK.roots + 3},
        {"gain": BOOK.gain * np.inf},
        {"center": BOOK.center[1:]},
        {"projection": BOOK.projection.astype(np.int32)},
        {"log_likelihood": BOOK.log_likelihood[:, :7]},
        {"log_likelihood": -BOOK.log_likelihood},
        {"class_weight": 0 * BOOK.class_weight},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_codebook_that_would_take_a_kernel_out_of_bounds_is_refused(change):
    with pytest.raises(MalformedError):
        replace(BOOK, **change)


def damaged(kind, blob, rng):
    """Damage under the compression, where zlib's own checksum does not catch it."""
    head, tail = unwrap(blob)
    if rng.random() < 0.4:
        tail = bytearray(tail)
        for _ in range(rng.randint(1, 3)):
            tail[rng.randrange(len(tail))] = rng.choice([0, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        return wrap(kind, head, tail)
    parent, key = head, rng.choice(["meta", "meta", "arrays"])
    while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85:
        parent = parent[key]
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    parent[key] = rng.choice(ODD_VALUES)
    if rng.random() < 0.1:
        del parent[key]
    return wrap(kind, head, tail)


def use(part):
    "".join(part.columns + part.classes).encode()
    for book in filter(None, (part.codebook, part.onnx_codebook)):
        bins = Encoder(book, load_backend("numpy")).encode(wandering(0, 3, book.features))
        classifier = Classifier(book)
        assert 0 <= classifier.decide(classifier.score(bins[0]))[1] <= 1
        assert np.isfinite(classifier.information).all()


@pytest.mark.filterwarnings("error")
def test_a_damaged_part_is_refused_or_usable():
    rng, usable = random.Random(0), 0
    with allocating_at_most(4 << 20):
        for _ in range(600):
            with suppress(MalformedError):
                use(DevicePart.unpack(damaged(part_file.FORMAT, PART.blob, rng)))
                usable += 1
    assert 50 < usable < 300


@pytest.mark.filterwarnings("error")
def test_a_damaged_model_is_refused_or_usable():
    rng, usable = random.Random(0), 0
    blob = replace(model_of(PART), arrays={"some.weights": np.ones(4)}).pack()
    with allocating_at_most(4 << 20):
        for _ in range(600):
            with suppress(MalformedError):
                model = Model.unpack(damaged(model_file.FORMAT, blob, rng))
                assert Model.unpack(model.pack()).id == model.id
                assert all(0 <= role.weight < np.inf for role in model.roles)
                usable += 1
    assert 50 < usable < 300
