"""The arguments of every command that reads a live input."""

import argparse
from functools import partial

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.spec import INPUT_HELP, open_inputs
from lociq.cli.parsing_options import (
    DECIMAL_MARKS,
    add_cell_arguments,
    add_time_arguments,
    time_unit_s,
)
from lociq.parsing.times import TimeHints


def add_input_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    many = partial(parser.add_argument, action="append")
    many("--input", required=required, metavar="SPEC", help=f"{INPUT_HELP}; may be repeated")
    many(
        "--source",
        metavar="COL",
        default=[],
        help="each value of this column is a machine of its own; topic, for an MQTT wildcard",
    )
    add = parser.add_argument_group("reading the input").add_argument
    for flag, which in (("--include", "only these machines"), ("--exclude", "all but these")):
        add(flag, metavar="PATTERN", action="append", default=[], help=f"{which}, such as 'pump*'")
    add_cell_arguments(add)
    add_time_arguments(add)


def input_from(args: argparse.Namespace, paced: bool = True, source_name: str = "") -> Input:
    """`source_name` is the machine of readings that lack the column of `--source`."""
    decimal = DECIMAL_MARKS.get(args.decimal)
    options = InputOptions(
        where=tuple(args.where),
        mapping=tuple(args.map),
        missing=tuple(args.missing),
        decimal=decimal,
        encoding=args.encoding or "utf-8",
        times=TimeHints(time_unit_s(args), dates=args.dates, zone=args.zone, decimal=decimal),
        paced=paced,
        source_columns=tuple(args.source),
        source_name=source_name,
        include=tuple(args.include),
        exclude=tuple(args.exclude),
    )
    return open_inputs(args.input, options)
