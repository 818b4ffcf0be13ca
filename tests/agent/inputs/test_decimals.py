import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lociq.agent.inputs.decimals import read_decimals
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.stream import text_blocks

DECIMALS = st.from_regex(r"-?([0-9]{1,7}\.?[0-9]{0,7}|\.[0-9]{1,14}|[0-9]{15})", fullmatch=True)


@given(st.lists(st.tuples(DECIMALS, DECIMALS), min_size=1, max_size=8), st.sampled_from(".,"))
def test_the_bits_are_those_of_float(rows, mark):
    text = "".join(f"{a};é, 1.2.3;{b}\n" for a, b in rows).replace(".", mark)
    expected = np.array([[float(a), float(b)] for a, b in rows])
    assert read_decimals(text.encode(), ";", mark, 3, (0, 2)).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "line",
    [
        "1,",
        "1,-",
        "1,.",
        "1,1e3",
        "1,1.2.3",
        "1,2-",
        "1, 2",
        "1,nan",
        "1",
        "1,2,3\n4",
        "1," + "9" * 16,
    ],
)
def test_anything_else_is_left_to_the_careful_reader(line):
    assert read_decimals(f"5,6\n{line}\n".encode(), ",", ".", 2, (0, 1)) is None


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", " ."])
def test_a_long_batch_gives_one_block(separator, mark):
    values = np.random.default_rng(0).normal(0, 50, (600, 2)).round(2)
    lines = [f"{separator.join(map(str, row))}\n".replace(".", mark) for row in values.tolist()]
    chunks = [f"a{separator}b\n{lines[0]}".encode(), "".join(lines[1:]).encode()]
    first, rest = text_blocks(chunks, print, InputOptions())
    assert [*first.values.tolist(), *rest.values.tolist()] == values.tolist()
