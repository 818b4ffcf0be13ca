"""The arguments of every command that reads a live input."""

import argparse

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.spec import INPUT_HELP, open_input
from lociq.cli.parsing_options import (
    DECIMAL_MARKS,
    add_cell_arguments,
    add_time_arguments,
    time_unit_s,
)
from lociq.parsing.times import TimeHints


def add_input_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--input", required=required, metavar="SPEC", help=INPUT_HELP)
    add = parser.add_argument_group("reading the input").add_argument
    add_cell_arguments(add)
    add_time_arguments(add)


def input_from(args: argparse.Namespace, paced: bool = True) -> Input:
    decimal = DECIMAL_MARKS.get(args.decimal)
    options = InputOptions(
        where=tuple(args.where),
        mapping=tuple(args.map),
        missing=tuple(args.missing),
        decimal=decimal,
        encoding=args.encoding or "utf-8",
        times=TimeHints(time_unit_s(args), dates=args.dates, zone=args.zone, decimal=decimal),
        paced=paced,
    )
    return open_input(args.input, options)
