"""`lociq train` as a user runs it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lociq.model.model import Model
from tests.model.problems import blobs, trace_of
from tests.support import onnx_models
from tests.support.fleet import write_csv
from tests.support.needs import real_trace

MODEL = Path("m.model")


@pytest.fixture
def trace():
    made = trace_of(*blobs(300))
    write_csv(made, Path("t.csv"))
    return made


def replayed(lociq, *words):
    outcome = lociq("replay", MODEL, *words, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def test_occupancy_within_one_byte_a_reading(lociq):
    said = lociq("train", real_trace("occupancy", "train"), "-o", MODEL).out
    assert "8,143 labelled rows, 60 s apart" in said
    assert "held-out blocks of time" in said
    figures = replayed(lociq, real_trace("occupancy", "test"), "--budget", "1B/reading")
    assert figures["accuracy"] >= 0.97
    assert figures["data_bytes"] <= figures["readings"]


def test_windows_tell_apart_what_single_rows_cannot(lociq):
    for seed, name in enumerate(("train.csv", "test.csv")):
        labels = np.arange(6000) // 300 % 2
        values = np.random.default_rng(seed).normal(0, 1 + labels)[:, None]
        write_csv(trace_of(values, labels, times_s=np.arange(6000) * 0.04), Path(name))
    said = lociq("train", "train.csv", "-o", MODEL, "--window", "1s").out
    assert "240 labelled windows of 25 rows, 1 s apart" in said
    figures = replayed(lociq, "test.csv")
    assert figures["readings"] == 240
    assert figures["accuracy"] > 0.93


def test_a_device_may_have_several_globs_and_a_column_no_device(lociq, trace):
    flags = "--device=a=x2", "--device=b=x1", "--device=a=x0", "--weight=C1=2.5"
    assert "no device's: 'x3'" in lociq("train", "t.csv", "-o", MODEL, *flags).out
    roles = Model.load(MODEL).roles
    assert {role.name: role.part.columns for role in roles} == {"a": ("x0", "x2"), "b": ("x1",)}
    assert roles[1].part.codebook.class_weight.tolist() == [1, 2.5, 1]


@pytest.mark.parametrize("place", ["device", "central"])
def test_an_onnx_model_knows_what_the_training_rows_do_not_show(lociq, place):
    values, labels = blobs(600, columns=3, noise=0.15)
    blind = np.random.default_rng(0).normal(0.3, 1, values.shape)
    write_csv(trace_of(blind, labels), Path("train.csv"))
    write_csv(trace_of(values, labels), Path("test.csv"))
    Path("own.onnx").write_bytes(onnx_models.linear(10 * np.eye(3)))
    outcome = lociq("train", "train.csv", "-o", MODEL, "--onnx", "own.onnx", "--onnx-at", place)
    assert f"runs at the {place}" in outcome.out
    assert replayed(lociq, "test.csv", "--price", "0.1")["accuracy"] > 0.97


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--weight c9=2", "no class 'c9'; there are 'c0'"),
        ("--weight c1=0", "out of range"),
        ("--weight c1", "not CLASS=N"),
        ("--alarm c9", "no class 'c9'"),
        ("--false-alarms 5", "such as 1% or 0.01"),
        ("--may-rest y*", "--may-rest y* matches no column"),
        ("--bands 4", "give --window too"),
        ("--window 4s --bands 3", "at most 2 bands"),
        ("--device a=y*", "matches no column"),
        ("--device a=x* --device b=x1", "both device a and device b"),
        ("--device a/b=x*", "not NAME=GLOB"),
        ("--window 1s", "fewer than two rows"),
        ("--window 1h", "whole window"),
        ("--window soon", "no length of time"),
        ("--onnx own.onnx", "go together"),
        ("--onnx own.onnx --onnx-at device --device a=x*", "all the columns on one device"),
        ("--onnx own.onnx --onnx-at device --ignore x0", "takes 4 features, but a reading has 3"),
        ("--onnx own.onnx --onnx-at central", "scores 2 classes, but there are 3"),
        ("--onnx t.csv --onnx-at central", "not an ONNX model"),
        ("-o t.csv", "also an input"),
        ("-o nowhere/m.model", "no folder nowhere"),
    ],
)
def test_a_wrong_flag_gets_one_line(lociq, trace, flags, cause):
    Path("own.onnx").write_bytes(onnx_models.linear(np.eye(4, 2)))
    outcome = lociq("train", "t.csv", "-o", MODEL, *flags.split())
    assert outcome.status
    assert cause in outcome.err
    assert outcome.err.count("\n") == 1
    assert not MODEL.exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": np.where(np.arange(300) < 19, 0, -1)}, "19 readings are too few"),
        ({"label": np.full(300, -1)}, "no labels"),
        ({"label": np.arange(300), "classes": tuple(map(str, range(300)))}, "limit of 255"),
        ({"values": np.ones((300, 4))}, "no feature varies"),
    ],
)
def test_a_trace_that_cannot_teach_is_refused(lociq, trace, change, cause):
    outcome = lociq("train", write_csv(replace(trace, **change), Path("bad.csv")), "-o", MODEL)
    assert outcome.status
    assert cause in outcome.err
