"""Files that would take all the memory or minutes to refuse."""

import gzip

from lociq.traces import limits


def test_a_gzip_bomb_is_refused_before_it_is_unpacked(refusal):
    assert "times its size" in refusal(
        gzip.compress(b"x\n") + gzip.compress(b"1\n" * (4 << 20)) * 99
    )


def test_rows_that_would_not_fit_in_memory_are_refused_before_they_are_loaded(refusal, monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 100_000_000)
    assert "1,000,000 rows of 1 columns do not fit in 0.1 GB" in refusal("x\n" + "1\n" * 1_000_000)


def test_more_columns_than_any_model_takes(refusal):
    export = ",".join(f"x{n}" for n in range(9998)) + "\n" + ("1.5," * 9997 + "2\n") * 60
    assert "over 4,200 columns" in refusal(export)
