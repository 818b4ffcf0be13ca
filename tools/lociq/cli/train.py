"""`lociq train`: fit a model to traces."""

import argparse
import re
from dataclasses import replace

import numpy as np

from lociq.cli.flags import flags_of
from lociq.cli.outputs import check_output
from lociq.cli.trace_options import add_trace_arguments, read_trace_arguments
from lociq.cli.values import fraction, whole_number
from lociq.common.errors import LociqError
from lociq.inference.backend import expect_rows
from lociq.model.features import windowed
from lociq.protocol.codebook import ALARM_WEIGHT
from lociq.protocol.part import MAX_WINDOW_BANDS
from lociq.traces.names import class_name

_MOST_FALSE_ALARMS = 0.25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("-o --output MODEL", "the file to write", required=True)
    add(
        "--discover N",
        "find the states of traces that have few labels or none: N of them, or as many as "
        "are clearly apart",
        nargs="?",
        const=0,
        type=_states,
    )
    add(
        "--healthy",
        "the traces show a sound machine and need no labels: learn what is normal, and how "
        "long things last",
    )
    add(
        "--name OLD=NEW...",
        "rename a state, such as 'state 1=idle'; states with one name are merged",
        type=_name,
    )
    add(
        "--window TIME",
        "classify statistics over windows of this length, such as 1s, and not single rows",
    )
    add(
        "--bands N",
        "with --window: spectral bands for each column, or 0 (default: the trainer chooses)",
        type=whole_number(0, MAX_WINDOW_BANDS),
    )
    add(
        "--alarm CLASS...",
        f"this state is an alarm, which is short for --weight CLASS={ALARM_WEIGHT:g}",
    )
    add(
        "--false-alarms RATE",
        "the share of sound readings that may be called unknown, such as 0.5%% "
        "(default: 1%% for a trace of one state, and else only readings far from every state)",
        type=_rate,
    )
    add(
        "--may-rest GLOB...",
        "these columns may hold one value for any length of time, and are never called stuck",
    )
    add(
        "--weight CLASS=N...",
        "missing a reading of this class costs N times as much",
        type=_weight,
    )
    add(
        "--device NAME=GLOB...",
        "these columns are one device's, in a group that decides together",
        type=_device,
    )
    add("--onnx FILE", "a classifier of your own on the same features")
    add("--onnx-at", "where that classifier runs", choices=("device", "central"))
    add_trace_arguments(parser)


def run(args: argparse.Namespace) -> None:
    # Imported here and below, since SciPy and scikit-learn take longer than a small trace does.
    from lociq.model.summary import summary
    from lociq.model.train import TrainOptions, train, with_discovered_states

    if bool(args.onnx) != bool(args.onnx_at):
        raise LociqError("--onnx FILE and --onnx-at device|central go together; give both")
    if args.bands and not args.window:
        raise LociqError("--bands divides the spectrum of a window; give --window too")
    if args.healthy and args.discover is not None:
        raise LociqError("--healthy learns one state, and --discover several; give one of them")
    check_output(args.output, "-o", [*args.traces, args.labels, args.onnx], is_replaced=True)
    trace = read_trace_arguments(args)
    expect_rows(len(trace))
    options = TrainOptions(
        window_s=args.window,
        devices=tuple(args.device),
        class_weights=dict(args.weight),
        onnx=args.onnx,
        onnx_at=args.onnx_at or "device",
        alarms=tuple(args.alarm),
        false_alarms=args.false_alarms,
        may_rest=tuple(args.may_rest),
        bands=args.bands,
    )
    if args.healthy:
        trace = replace(trace, classes=("healthy",), label=np.zeros(len(trace), np.int64))
    if args.discover is not None:
        trace = with_discovered_states(trace, args.discover or None, options)
    if args.name:
        from lociq.model.discovery import renamed

        trace = renamed(trace, dict(args.name))
    model = train(trace, options)
    model.save(args.output)
    if args.discover is not None:
        print("The labels and accuracies below are those of the states that were found.\n")
    print(summary(model, trace))
    if args.discover is not None:
        from lociq.model.description import found_states

        part = model.roles[0].part
        print(f"\n{found_states(windowed(trace, part.window_rows, part.window_bands))}")
    print(f"\nWrote {args.output} (model {model.id}).")


def _states(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise LociqError(
            f"{text!r} is no number of states; give 1 or more, and put the traces before --discover"
        )
    return int(text)


def _name(text: str) -> tuple[str, str]:
    old, _, new = map(class_name, text.partition("="))
    if not (old and new):
        raise LociqError(f"{text!r} is not OLD=NEW, such as 'state 1=idle'")
    return old, new


def _rate(text: str) -> float:
    if (rate := fraction(text.strip())) > _MOST_FALSE_ALARMS:
        raise LociqError(f"{text!r} is over {_MOST_FALSE_ALARMS:.0%}")
    return rate


def _weight(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    if not (name and re.fullmatch(r"\s*\d*\.?\d+\s*", number)):
        raise LociqError(f"{text!r} is not CLASS=N, such as alarm=20")
    return name.strip(), float(number)


def _device(text: str) -> tuple[str, str]:
    name, _, glob = text.partition("=")
    if not (glob and re.fullmatch(r"[A-Za-z0-9_-]{1,24}", name)):
        raise LociqError(
            f"{text!r} is not NAME=GLOB, such as 'arm=RA_*', "
            "with a name of up to 24 letters, digits, _ or -"
        )
    return name, glob
