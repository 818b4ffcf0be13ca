"""What an operator decides about a central."""

import argparse

import pytest

from lociq.cli.central_options import add_central_arguments, models_from, settings_from
from lociq.cli.help import CommandParser
from lociq.common.errors import LociqError
from lociq.fleet.settings import CentralSettings
from lociq.protocol.topics import Topics, is_name
from tests.support.fleet import small_model


def test_no_device_can_have_the_centrals_client_id():
    assert is_name(Topics().client_id("central"))
    for shares in (range(16), range(8)):
        assert not is_name(CentralSettings(shares=tuple(shares)).client_id)


def parsed(*words):
    parser = CommandParser(exit_on_error=False)
    add_central_arguments(parser, live=True)
    return parser.parse_args(words, argparse.Namespace(prefix="lq"))


@pytest.mark.parametrize(
    ("text", "watched"),
    [
        ("level", ("level", 0)),
        ("level:0.05", ("level", 0.05)),
        ("level:0,05", ("level", 0.05)),
        ("tank:level", ("tank:level", 0)),
        ("tank:level:2", ("tank:level", 2)),
    ],
)
def test_a_value_has_a_step_only_if_a_number_ends_it(text, watched):
    assert settings_from(parsed("--value", text)).values == (watched,)


@pytest.mark.parametrize(
    "text", ["", ":1", "level:0", "level:-1", "level:nan", "level:", "level:5%"]
)
def test_a_value_without_a_column_or_with_a_bad_step_is_refused(text):
    with pytest.raises(argparse.ArgumentError, match="no column with a step"):
        parsed("--value", text)


def test_a_kind_is_named_by_its_file_unless_it_is_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("pump.model", "a=b.model"):
        small_model().save(tmp_path / name)
    assert models_from(parsed()) == {}
    assert list(models_from(parsed("pump.model", "fan=pump.model", "a=b.model"))) == [
        "pump",
        "fan",
        "a=b",
    ]
    with pytest.raises(LociqError, match="two models are of the kind 'pump'"):
        models_from(parsed("pump.model", "pump=a=b.model"))
