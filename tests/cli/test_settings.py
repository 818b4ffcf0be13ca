import argparse
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lociq.cli import settings
from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.deploy.settings_file import dump_settings


def parse(content, *words):
    Path("etc").mkdir(exist_ok=True)
    Path("etc/s.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    parser = argparse.ArgumentParser()
    parser.add_argument("model", type=Path)
    parser.add_argument("--id", required=True)
    parser.add_argument("--keep-alive", type=parse_duration, default=5)
    parser.add_argument("--backend", choices=["numba", "numpy"])
    parser.add_argument("--sleep", action="store_true")
    parser.add_argument("--expert", action="append", default=[])
    parser.add_argument("--db")
    parser.add_argument("--calibrate", action=argparse.BooleanOptionalAction)
    words = [*words, "--settings", "etc/s.toml"]
    settings.apply(parser, words)
    return parser.parse_args(words)


def test_a_file_stands_for_flags_and_its_paths_start_beside_it():
    args = parse(
        '\ufeffversion = 1\r\nmodel = "m.lq"\r\nid = 7\r\nkeep_alive = "2min"\r\n'
        'sleep = true\r\nexpert = ["/a", "leg=b"]\r\n'
    )
    etc = Path("etc").absolute()
    assert (args.model, args.id, args.keep_alive, args.sleep) == (etc / "m.lq", "7", 120, True)
    assert args.expert == ["/a", f"leg={etc}/b"]


def test_a_database_is_a_path_unless_it_is_a_url():
    assert parse('db = "h.db"', "m", "--id", "a").db == str(Path("etc/h.db").absolute())
    assert parse('db = "postgresql://h/d"', "m", "--id", "a").db == "postgresql://h/d"


def test_the_command_line_wins():
    args = parse('model = "m"\nid = "a"\nsleep = false', "other", "--id", "b")
    assert (args.model, args.id, args.sleep, args.keep_alive) == (Path("other"), "b", False, 5)


@given(st.text())
def test_any_text_comes_back_as_it_was_written(text):
    assert parse(dump_settings({"model": "m", "id": text})).id == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id = pi-1", "not TOML"),
        (b"\xff\xfei\0d\0", "not TOML"),
        ("version = 2", "upgrade"),
        ('bakend = "numpy"', "did you mean backend"),
        ('backend = "gpu"', "numba, numpy"),
        ('keep-alive = "soon"', "keep-alive: 'soon' is no length"),
        ('sleep = "no"', "true or false"),
        ('id = ["a"]', "text in quotes"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(content, cause):
    with pytest.raises(LociqError, match=f"s.toml.*{cause}"):
        parse(content)


def test_a_typed_flag_replaces_the_files_list():
    assert parse('expert = ["/a", "/b"]', "m", "--id", "a", "--expert=/c").expert == ["/c"]


@pytest.mark.parametrize(
    ("line", "calibrates"),
    [("calibrate = true", True), ("calibrate = false", False), ("no-calibrate = true", False)],
)
def test_a_switch_can_be_turned_either_way(line, calibrates):
    assert parse(line, "m", "--id", "a").calibrate is calibrates
