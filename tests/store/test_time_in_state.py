"""The counters, against a count of every minute that knows nothing of them."""

import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import pytest

from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Renamed, Status
from lociq.fleet.plans import Registration
from lociq.store import registry
from lociq.store.counters import MIDNIGHTS_S
from lociq.store.time_in_state import zone_named
from tests.support.direct import new_agent
from tests.support.recorder import table_of

HOUR_S, DAY_S = 3600, 86400
START = datetime(2026, 3, 27, 5, tzinfo=UTC).timestamp()
"""Europe's clocks go forward two days later."""
FIRST_DAY = date(2026, 3, 27)
ZONES = "UTC", "Europe/Paris", "Asia/Kathmandu", "America/St_Johns", "Pacific/Kiritimati"
STATES = "idle", "pumping", "worn"


def days(recorder, now, zone="UTC", subjects=None, count=5):
    first, last = FIRST_DAY - timedelta(1), FIRST_DAY + timedelta(count)
    found = recorder.store.time_in_state(subjects, first, last, ZoneInfo(zone), now)
    totals = Counter()
    for day in found:
        totals.update({(day.day, state): seconds for state, seconds in day.seconds.items()})
        totals.update({(day.day, "starts", state): n for state, n in day.starts.items()})
        totals.update({(day.day, "silent"): day.silent_s, (day.day, "out"): day.unwatched_s})
    return {key: total for key, total in totals.items() if total}


def overall(totals):
    found = Counter()
    for key, total in totals.items():
        found[" ".join(key[1:])] += total
    return found


def by_the_minute(truth, zone, subjects):
    totals = Counter()
    for name, at, shown, started in truth:
        if name in subjects:
            day = datetime.fromtimestamp(at, ZoneInfo(zone)).date()
            totals[day, shown or "silent"] += 60
            totals[day, "starts", shown] += started
    return dict(+totals)


def test_every_zone_agrees_with_the_truth_despite_late_rows_and_retention(recorder):
    """Each device sometimes holds its changes back for hours, and has stretches with no state."""
    rng, minutes, truth = random.Random(0), 4 * 24 * 60, []
    state, last, held = dict.fromkeys("abc", "idle"), dict.fromkeys("abc", "idle"), []
    for name in state:
        recorder.note(START, "idle", subject=name)
    for minute in range(minutes):
        now = START + 60 * minute
        for name in state:
            started = False
            if minute and rng.random() < 0.01:
                state[name] = rng.choice([s for s in (*STATES, "") if s != state[name]])
                started = state[name] not in ("", last[name])
                last[name] = state[name] or last[name]
                held.append(Change(name, now, state[name], 0.9, late=True))
            truth.append((name, now, state[name], started))
        if rng.random() < 0.01:
            told = rng.choice("abc")
            for change in [change for change in held if change.subject == told]:
                recorder.builder.note_change(change)
                held.remove(change)
            recorder.save(now)
            if rng.random() < 0.5:
                recorder.maintain(now, retention_s=2 * DAY_S)
    for change in held:
        recorder.builder.note_change(change)
    recorder.save(end := START + 60 * minutes)

    assert days(recorder, end, "Europe/Paris", ["b"]) == by_the_minute(truth, "Europe/Paris", "b")
    recorder.maintain(end, retention_s=60)
    assert len(recorder.spans(0, end)) <= 3
    for zone in ZONES:
        assert days(recorder, end, zone) == by_the_minute(truth, zone, "abc")


def test_every_zone_s_midnight_has_counters():
    for month in (1, 7):
        for name in available_timezones():
            midnight = datetime(2026, month, 15, tzinfo=ZoneInfo(name)).timestamp()
            assert (midnight % DAY_S or DAY_S) in MIDNIGHTS_S, name


def test_the_central_s_outage_is_no_silence_and_splits_no_stretch(recorder):
    """`a` answers after the restart, and `b` does not."""
    recorder.fleet.connect(new_agent("b"))
    recorder.fleet.show("idle")
    for name in "ab":
        recorder.note(START, "pumping", subject=name)
    recorder.save(START + HOUR_S)
    back_at = START + 3 * HOUR_S
    for _ in range(2):  # the first start dies during its roll call
        recorder.restart()
        recorder.builder.stop_watching(recorder.saved.fleet.at)
        for name in "ab":
            recorder.report(recorder.saved.fleet.at, Status.STALE, name)
        recorder.builder.watch_again(back_at, back_at + 30)
        recorder.save(back_at)
        recorder.count(back_at)
    recorder.report(back_at + 1, Status.LIVE, "a")
    recorder.report(back_at + 30, Status.OFFLINE, "b")
    recorder.save(now := back_at + HOUR_S)

    assert recorder.spans(now - 60, now) == [(START, now, "pumping")]
    spans = recorder.store.timeline("b", 0, now).spans
    assert [(s.start - START, s.state, s.watched) for s in spans] == [
        (0, "pumping", True),
        (HOUR_S, None, False),
        (3 * HOUR_S, None, True),
    ]
    (day,) = recorder.store.time_in_state(None, FIRST_DAY, FIRST_DAY, ZoneInfo("UTC"), now)
    assert (day.seconds, day.silent_s) == ({"pumping": 5 * HOUR_S}, HOUR_S)
    assert (day.unwatched_s, day.availability) == (2 * HOUR_S, 5 / 6)


def test_history_and_counts_follow_a_rename_and_outlive_a_retirement(recorder):
    for hour, state in enumerate(("s1", "s2", "s3", "s1")):
        for name in "ab":
            recorder.note(START + hour * HOUR_S, state, subject=name)
        if hour == 2:
            recorder.save(START + hour * HOUR_S)
            recorder.count(START + hour * HOUR_S)
    recorder.builder.note_renamed(Renamed("", ("a",), {"s1": "s2", "s2": "s1"}))
    recorder.builder.note_retired("a", START + 4 * HOUR_S)
    recorder.save(now := START + 9 * HOUR_S)
    assert [state for _, _, state in recorder.spans(0, now)] == ["s2", "s1", "s3", "s2"]
    starts = {f"starts {state}": 1 for state in ("s1", "s2", "s3")}
    hours = {"s2": 2 * HOUR_S, "s1": HOUR_S, "s3": HOUR_S}
    assert overall(days(recorder, now, subjects=["a"])) == hours | starts
    assert overall(days(recorder, now, subjects=["b"]))["s1"] == 7 * HOUR_S


@pytest.mark.parametrize("wrong_s", [9 * DAY_S, -START])
def test_a_start_with_a_wrong_clock_leaves_the_counts_right(recorder, wrong_s):
    recorder.note(START, "idle")
    recorder.save(START)
    for now in (START + DAY_S, START + DAY_S + wrong_s, START + 2 * DAY_S):
        recorder.count(now)
    assert overall(days(recorder, now)) == {"idle": 2 * DAY_S}


def test_the_export_by_device_tag_and_fleet(recorder, lociq, place):
    for name in ("a", "b", "c", "group/g"):
        recorder.note(START, "idle", subject=name)
    recorder.note(START + HOUR_S, "pumping")
    recorder.report(START + 18 * HOUR_S, Status.OFFLINE, "b")
    recorder.save(START + 20 * HOUR_S)
    recorder.shard.close()
    with recorder.store.database.writing() as connection:
        registry.save(connection, dict.fromkeys("ab", Registration(tags=frozenset(["north"]))))

    def export(*flags):
        rows = table_of(lociq("export", "time-in-state", "--db", place, *flags))
        return [
            (
                row["day"][-2:],
                row["source"],
                row["state"] or row["gap"],
                int(row["seconds"]) / HOUR_S,
            )
            for row in rows
        ]

    assert export("--source", "a", "--zone", "Asia/Kolkata") == [
        ("27", "a", "idle", 1),
        ("27", "a", "pumping", 12.5),
        ("28", "a", "pumping", 6.5),
    ]
    last_day = [("idle", 1), ("pumping", 1), ("silent", 1)]
    assert [row[2:] for row in export("--by", "fleet", "--since", "2026-03-28")] == last_day
    assert export("--by", "tag", "--until", "2026-03-28") == [
        ("27", "north", "idle", 19),
        ("27", "north", "pumping", 18),
        ("27", "north", "silent", 1),
    ]
    assert "no device has the tag 'south'" in lociq("export", "--db", place, "--tag", "south").err


@pytest.mark.parametrize("name", ["Mars/Olympus", "../etc/passwd", "", "Europe", "\0"])
def test_a_wrong_zone_is_refused(name):
    with pytest.raises(LociqError, match="no time zone"):
        zone_named(name)
