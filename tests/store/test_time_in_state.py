"""Runs and totals, against a count of every minute that knows nothing of them."""

import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import pytest

from lociq.common.errors import LociqError
from lociq.fleet.events import Change, RunFigures, Status
from lociq.fleet.plans import Registration
from lociq.store import bulk, registry, schema, time_in_state
from lociq.store.runs import units_per_kw
from lociq.store.time_in_state import zone_named
from lociq.store.totals import MIDNIGHTS_S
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


def by_the_minute(truth, zone, subjects, names):
    totals = Counter()
    for name, at, state, before in truth:
        if name in subjects:
            day, shown = datetime.fromtimestamp(at, ZoneInfo(zone)).date(), names.get(state, state)
            totals[day, shown or "silent"] += 60
            totals[day, "starts", shown] += bool(before) and names.get(before, before) != shown
    return dict(+totals)


def play_days(recorder, seed):
    """Devices lose their link for hours and tell afterwards, or lose power. The central restarts.

    Returns the end, and for each minute and device its state and whether that started.
    """
    rng, minutes, truth = random.Random(seed), 4 * 24 * 60, []
    state, last = dict.fromkeys("abc", "idle"), dict.fromkeys("abc", "idle")
    held, offline = {name: [] for name in state}, set()
    for name in state:
        recorder.note(START, "idle", subject=name)
    for minute in range(minutes + 1):
        now, is_end = START + 60 * minute, minute == minutes
        for name in state:
            before = None
            if 0 < minute < minutes and rng.random() < 0.01:
                state[name] = rng.choice([s for s in (*STATES, "") if s != state[name]])
                before = last[name] if state[name] not in ("", last[name]) else None
                last[name] = state[name] or last[name]
                held[name].append(Change(name, now, state[name], 0.9, late=True))
            if not is_end:
                truth.append((name, now, state[name], before))
            if name not in offline and not is_end and rng.random() < 0.003:
                offline.add(name)
                recorder.report(now, Status.OFFLINE, name)
            elif is_end or rng.random() < (0.005 if name in offline else 0.2):
                offline.discard(name)
                if rng.random() < 0.5:  # the keyframe may come before the changes, or after them
                    recorder.report(now, Status.LIVE, name)
                while held[name]:
                    recorder.builder.note_change(held[name].pop(0))
                recorder.report(now, Status.LIVE, name)
        if is_end or rng.random() < 0.01:
            recorder.save(now)
            if rng.random() < 0.1:
                recorder.restart()
    return now, truth


@pytest.mark.parametrize("seed", range(2))
def test_every_zone_agrees_with_the_truth_despite_late_changes_and_retention(recorder, seed):
    end, truth = play_days(recorder, seed)
    runs = Counter()
    for state, seconds in recorder.query("SELECT state, seconds FROM lociq_runs"):
        runs[state] += seconds
    assert runs == Counter(state for _, _, state, _ in truth for _ in range(60) if state)

    recorder.maintain(end, retention_s=60)
    assert len(recorder.query("SELECT * FROM changes")) <= 4
    for names in ({}, {"worn": "pumping"}, {"idle": "worn", "worn": "idle"}):
        recorder.rename(names)
        for zone in ZONES:
            assert days(recorder, end, zone) == by_the_minute(truth, zone, "abc", names)
            assert days(recorder, end, zone, ["b"]) == by_the_minute(truth, zone, "b", names)
        pumping = Counter(n for n, _, state, _ in truth if names.get(state, state) == "pumping")
        assert recorder.store.seconds_at(["pumping"], end) == {n: 60 * pumping[n] for n in "abc"}
        view = Counter()
        for day, _, state, seconds, starts in recorder.query("SELECT * FROM lociq_daily_totals"):
            view[date.fromisoformat(str(day)), state] += seconds
            view[date.fromisoformat(str(day)), "starts", state] += starts
        true = by_the_minute(truth, "UTC", "abc", names)
        assert +view == {key: n for key, n in true.items() if key[1] != "silent"}


def test_every_zone_s_midnight_ends_a_slot():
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


def test_totals_outlive_a_retirement_and_count_nothing_after_it(recorder):
    for hour, state in enumerate(("s1", "s2", "s1")):
        recorder.note(START + hour * HOUR_S, state)
    recorder.builder.note_retired("a", START + 4 * HOUR_S)
    recorder.save(now := START + 9 * HOUR_S)
    wanted = {"s1": 3 * HOUR_S, "s2": HOUR_S, "starts s1": 1, "starts s2": 1}
    assert overall(days(recorder, now, subjects=["a"])) == overall(days(recorder, now)) == wanted
    assert recorder.store.runs("a", 0, now, 1, now)[0].end == START + 4 * HOUR_S


def test_runs_have_their_figures_and_a_merge_joins_them(recorder, lociq, place):
    def watts(mean, hours):
        return {"power": RunFigures(mean, 2 * mean, mean * hours * HOUR_S)}

    story = (0, "off", {}), (1, "wash", {}), (2, "spin", watts(2000, 1)), (5, "off", watts(400, 3))
    recorder.report(START, Status.LIVE)
    for hour, state, figures in story:
        at = START + hour * HOUR_S
        recorder.builder.note_change(Change("a", at, state, 1, False, figures=figures))
    recorder.save(START + 6 * HOUR_S)
    recorder.shard.close()

    def export(*flags):
        rows = table_of(lociq("export", "runs", "--db", place, *flags))
        return [(row["state"], row["end"][11:13], *list(row.values())[4:]) for row in rows]

    header = lociq("export", "runs", "--db", place).out.split()[0]
    assert header == "source,state,start,end,seconds,power_mean,power_peak,power_kwh"
    assert export()[1:] == [
        ("wash", "07", "3600.0", "2000.0", "4000.0", "2.0"),
        ("spin", "10", "10800.0", "400.0", "800.0", "1.2"),
        ("off", "", "3600.0", "", "", ""),
    ]
    recorder.rename({"wash": "on", "spin": "on"})
    only = "--since", "2026-03-27T05:30", "--until", "2026-03-27T07:30"
    assert export(*only) == [("on", "10", "14400.0", "800.0", "4000.0", "3.2")]
    now = START + 6 * HOUR_S
    overlapping = recorder.store.runs("a", START + 3 * HOUR_S, now, 10, now)
    assert [(run.state, run.start - START) for run in overlapping] == [("on", 3600), ("off", 18000)]
    assert recorder.store.runs("a", 0, now, 2, now) == overlapping


@pytest.mark.parametrize("spelling", ["null", "NaN", "Infinity"])
def test_a_number_that_is_not_finite_is_exported_as_an_empty_cell(recorder, lociq, place, spelling):
    recorder.note(START, "on")
    figures = {"power": RunFigures(1, 2, 3)}
    recorder.builder.note_change(Change("a", START + 9, "off", 1, False, figures=figures))
    recorder.save(START + 10)
    recorder.shard.close()
    with recorder.store.database.writing() as connection:
        bulk.insert(connection, schema.measurements, [("a", START, f'{{"power":{spelling}}}')])
        connection.execute(schema.changes.update().values(figures=f'{{"power":[1,{spelling},3]}}'))
    assert [row["value"] for row in table_of(lociq("export", "values", "--db", place))] == [""]
    assert table_of(lociq("export", "runs", "--db", place))[0]["power_peak"] == ""
    assert recorder.store.values("a", 0, START + 10) == {}


def test_a_full_journal_leaves_the_totals_true_and_the_stretch_marked(recorder, lociq, place):
    recorder.note(START, "idle")
    recorder.builder.note_change(Change("a", START + HOUR_S, "", 0, True))
    lost, now = {"idle": (30 * HOUR_S, 99), "pumping": (15 * HOUR_S, 100)}, START + 50 * HOUR_S
    recorder.builder.note_change(Change("a", now - HOUR_S, "idle", 1, True, lost=lost))
    recorder.save(now)
    wanted = {"idle": 32 * HOUR_S, "pumping": 15 * HOUR_S, "silent": 3 * HOUR_S}
    for subjects in (None, ["a"]):
        found = days(recorder, now, subjects=subjects)
        assert overall(found) == wanted | {"starts idle": 100, "starts pumping": 100}
        assert found[FIRST_DAY + timedelta(1), "pumping"] == 7.5 * HOUR_S
    assert [state for *_, state in recorder.spans(0, now)] == ["idle", None, "idle"]
    rows = table_of(lociq("export", "lost", "--db", place))
    assert {row["state"]: (float(row["seconds"]), int(row["starts"])) for row in rows} == lost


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
    assert export("--since", "9999-12-31T23:59-12:00") == export("--until", "0001-01-01") == []
    assert "cannot be a device's id" in lociq("export", "--db", place, "--source", "\udcff").err
    if "://" not in place:
        assert "would be lost" in lociq("export", "--db", place, "-o", f"{place}-wal").err
    assert "no device has the tag 'south'" in lociq("export", "--db", place, "--tag", "south").err


def test_a_tag_may_have_more_devices_than_a_statement_has_parameters(recorder, lociq, place):
    for name in ("d7", "other"):
        recorder.note(START, "idle", subject=name)
    recorder.save(START + HOUR_S)
    recorder.shard.close()
    tagged = {f"d{n}": Registration(tags=frozenset(['"n%rth"'])) for n in range(66_000)}
    with recorder.store.database.writing() as connection:
        registry.save(connection, tagged | {"other": Registration(tags=frozenset(['"N%RTH"']))})
    for table in ("changes", "runs"):
        rows = table_of(lociq("export", table, "--db", place, "--tag", '"n%rth"'))
        assert [row["source"] for row in rows] == ["d7"]


def test_blocks_of_days_and_of_subjects_leave_no_trace(recorder, lociq, place, monkeypatch):
    end, _ = play_days(recorder, 2)
    recorder.shard.close()

    def read():
        export = lociq("export", "time-in-state", "--db", place, "--zone", "Europe/Paris")
        return table_of(export), days(recorder, end, "Europe/Paris", "abc")

    at_once = read()
    monkeypatch.setattr(time_in_state, "BLOCK_DAYS", 2)
    monkeypatch.setattr(bulk, "IDS_PER_STATEMENT", 2)
    assert read() == at_once and at_once[1] == days(recorder, end, "Europe/Paris")
    assert sum(int(row["seconds"]) for row in at_once[0]) == 3 * (end - START)


@pytest.mark.parametrize("name", ["Mars/Olympus", "../etc/passwd", "", "Europe", "\0"])
def test_a_wrong_zone_is_refused(name):
    with pytest.raises(LociqError, match="no time zone"):
        zone_named(name)


def test_a_power_is_known_by_its_name():
    watts = "power", "ENERGY.Power", "ActivePower", "switch:0.apower", "Load (W)", "p_watts"
    others = "power_factor", "ReactivePower", "apparent_power", "flow", "energy_kWh", "12"
    assert {units_per_kw(name) for name in watts} == {1000}
    assert {units_per_kw(name) for name in ("power_kW", "Power [kW]")} == {1}
    assert {units_per_kw(name) for name in others} == {0}
