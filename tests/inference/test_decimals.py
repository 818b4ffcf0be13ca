import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.stream import text_blocks
from lociq.inference.compiled import agent_backend
from tests.support.needs import program

DECIMALS = st.from_regex(r"-?([0-9]{1,7}\.?[0-9]{0,7}|\.[0-9]{1,14}|[0-9]{15})", fullmatch=True)


@pytest.fixture(scope="module", params=["numba", "compiled"])
def backend(request):
    if request.param == "compiled":
        program("cc")
    return agent_backend(request.param)


def read(backend, text, separator, mark, wanted):
    chars = np.frombuffer(text.encode(), np.uint8)
    return backend.decimals(chars, ord(separator), ord(mark), np.array(wanted, bool))


@given(st.lists(st.tuples(DECIMALS, DECIMALS), min_size=1, max_size=8), st.sampled_from(".,"))
def test_the_bits_are_those_of_float(backend, rows, mark):
    text = "".join(f"{a};é, 1.2.3;{b}\n" for a, b in rows).replace(".", mark)
    expected = np.array([[float(a), float(b)] for a, b in rows])
    assert read(backend, text, ";", mark, [1, 0, 1]).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "line",
    [
        "1,",
        "1,-",
        "1,-.",
        "1,--1",
        ",",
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
def test_anything_else_is_left_to_the_careful_reader(backend, line):
    assert not len(read(backend, f"5,6\n{line}\n", ",", ".", [1, 1]))


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", " ."])
@pytest.mark.parametrize("backend", [agent_backend("numpy"), agent_backend("numba")])
def test_a_long_batch_gives_one_block(backend, separator, mark):
    values = np.random.default_rng(0).normal(0, 50, (600, 2)).round(2)
    lines = [f"{separator.join(map(str, row))}\n".replace(".", mark) for row in values.tolist()]
    chunks = [f"a{separator}b\n{lines[0]}".encode(), "".join(lines[1:]).encode()]
    first, rest = text_blocks(chunks, print, InputOptions(backend=backend))
    assert [*first.values.tolist(), *rest.values.tolist()] == values.tolist()
