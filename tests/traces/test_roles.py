"""What each column is for, and what a model remembers of that."""

from math import nan

from numpy.testing import assert_array_equal

from lociq.traces.trace import Columns

TABLE = "when,room,x,y,note,state\n5,hall,1,2,a,on\n6,hall,3,4,b,off\n"
FLAGS = ("--time", "when", "--source", "room", "--label", "state", "--ignore", "y")


def test_flags_give_the_roles(read, labels):
    trace = read(TABLE, *FLAGS)
    assert (trace.features, trace.sources, labels(trace)) == (("x",), ("hall",), ["on", "off"])
    assert trace.times_s.tolist() == [5, 6]
    assert trace.left_out == {"y": "ignored", "note": "text, such as 'a'"}
    assert trace.columns == Columns("when", "room", "state", ("y",))


def test_a_flag_must_name_a_column(refusal):
    for flag in ("--time", "--source", "--label", "--ignore", "--feature"):
        assert f"no column 'z' for {flag}; it has 'when', 'room'" in refusal(TABLE, flag, "z")


def test_remembered_roles_count_where_they_apply(read, labels):
    model = {"remembered": read(TABLE, *FLAGS).columns, "features": ("x",)}
    assert labels(read(TABLE, **model)) == ["on", "off"]
    assert labels(read(TABLE, "--label", "note", **model)) == ["a", "b"]
    plain = read("time,X,label\n9,1,on\n", **model)
    assert (plain.times_s.tolist(), labels(plain)) == ([9], ["on"])
    assert labels(read("x\n1\n", **model)) == [None]


def test_a_models_features_are_taken_by_name(read, refusal):
    assert read(TABLE, features=("y", "x")).values.tolist() == [[2, 1], [4, 3]]
    assert "no column 'z', which the model needs" in refusal(TABLE, features=("x", "z"))
    assert "'note' holds 'a', which is no number" in refusal(TABLE, features=("x", "note"))


def test_kept_columns_and_times(read):
    trace = read(TABLE, "--time", "when", keep=("y", "note"), keep_time_texts=True)
    assert trace.features == ("x", "state")
    assert {name: kept.tolist() for name, kept in trace.extras.items()} == {
        "y": [2, 4],
        "note": ["a", "b"],
    }
    assert trace.time_texts.tolist() == ["5", "6"]


def test_row_numbers_ids_and_times_are_no_features_unasked(read):
    rows = "".join(f"{i},{i * i},{i + 7},{i % 2},{i * i * 1000 + 5},,{i % 3}\n" for i in range(20))
    table = ",time,n,run_id,ticks,spare,uv_index\n" + rows
    trace = read(table)
    assert trace.features == ("uv_index",)
    assert trace.left_out == {
        "column 1": "unnamed",
        "n": "a row number",
        "run_id": "an id or a row number",
        "ticks": "a time",
        "spare": "empty",
    }
    assert read(table, "--feature", "n").features == ("n", "uv_index")


def test_without_times_each_sources_rows_are_counted(read):
    table = "source,x\na,1\nb,1\na,1\n"
    assert read(table).times_s.tolist() == [0, 0, 1]
    assert read(table, "--time-unit", "40ms").times_s.tolist() == [0, 0, 0.04]


def test_one_file_per_device(read, caplog):
    trace = read({"pump.csv": "time,x\n0,1\n", "fan.v2.csv": "time,x,y\n0,2,3\n"})
    assert [trace.sources[code] for code in trace.source] == ["pump", "fan.v2"]
    assert_array_equal(trace.values, [[1, nan], [2, 3]])
    assert "'pump' has no numbers in 'y'" in caplog.text
    assert read({"a/t.csv": "x\n1\n", "b/t.csv": "x\n1\n"}).sources == ("a-t", "b-t")


def test_recordings_that_would_interleave_are_reported(read, caplog):
    read("time,x\n2,1\n1,1\n0,1\n")
    assert not caplog.text
    read("time,x\n" + "0,1\n1,1\n2,1\n" * 2)
    assert "go back and forth" in caplog.text
