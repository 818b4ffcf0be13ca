"""The arguments of every command that reads a live input."""

import argparse

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.spec import INPUT_HELP, open_inputs
from lociq.cli.flags import flags_of
from lociq.cli.parsing_options import DECIMAL_MARKS, add_parsing_arguments, time_unit_s
from lociq.parsing.times import TimeHints


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("--input SPEC...", INPUT_HELP, required=True)
    add("--source COL...", "each of its values is a machine; topic, for an MQTT wildcard")
    add = flags_of(parser, "reading the input")
    add("--include PATTERN...", "only these machines, such as 'pump*'")
    add("--exclude PATTERN...", "all but these")
    add_parsing_arguments(add)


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
