"""The help and the hints of every command."""

import argparse
import re
import shlex

import pytest

from lociq.cli import help as command_help
from lociq.cli.main import COMMANDS, _parser


def below(parser):
    """The parser itself, and those of its subcommands."""
    yield parser
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for each in action.choices.values():
                yield from below(each)


def commands_under(name):
    """The words of each, and its flags."""
    for parser in below(_parser([name])):
        if (words := parser.prog.split()[1:])[:1] == [name]:
            shown = (action for action in parser._actions if action.help != argparse.SUPPRESS)
            yield words, {flag for action in shown for flag in action.option_strings}
    if name == "install":
        for role in ("agent", "central", "gateway"):
            yield [name, role], next(commands_under(role))[1] | {"--root"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_60_lines_with_an_example_and_help_all_has_every_flag(lociq, name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for words, flags in commands_under(name):
        short, whole = lociq(*words, "--help"), lociq(*words, "--help-all")
        assert short.status == whole.status == 0
        assert len(short.out.splitlines()) <= 60, words
        assert f"example:\n  lociq {name} " in short.out and "--help-all" in short.out
        assert flags <= set(re.findall(r"-[\w-]+", whole.out)), words


@pytest.mark.parametrize("example", command_help.EXAMPLES.splitlines())
def test_each_example_is_accepted(example):
    words = shlex.split(example.removeprefix("install "))
    assert _parser(words).parse_args(words).run


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("replya m t", "replay"),
        ("Agent", "agent"),
        ("--verison", "--version"),
        ("agent --id a --inptu - --broker mqtt://localhost", "--input"),
        ("agent -input -", "--input"),
        ("replay m t --budegt=5MB/month", "--budget"),
        ("replay m t --over 3", "--overhead"),
        ("replay m t --link caop", "coap"),
        ("states renmae a b", "rename"),
        ("alerts mute a --fro 1h", "--for"),
        ("install agnet", "agent"),
        ("install agent --roto x", "--root"),
    ],
)
def test_a_slip_is_answered_with_the_nearest_name(lociq, typed, meant):
    outcome = lociq(*typed.split())
    assert outcome.status == 2 and f"(did you mean {meant}?)" in outcome.err
    assert outcome.err.count("\n") == 1


def test_values_that_look_like_flags_still_pass():
    words = ["record", "--input", "-", "--missing", "-127", "--label", "-a b", "-ofile.csv"]
    args = _parser(words).parse_args(words)
    assert (args.label, str(args.output)) == ("-a b", "file.csv")
