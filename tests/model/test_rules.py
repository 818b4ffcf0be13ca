"""A rules file: what it means, and what is said of its mistakes."""

import math
from dataclasses import replace

import numpy as np
import pytest

from lociq.common.errors import LociqError, MalformedError
from lociq.model import rules
from lociq.model.history import changes
from lociq.model.model import Model
from lociq.model.train import train
from lociq.protocol.part import FORMAT, DevicePart
from tests.agent.test_time import HOUR, Device, as_trace, on_change, plug, true_history

WASHER = """version = 1

[[state]]  # the wash
name = "running"
when.power.above = 10  # watts
delay_on = "30s"
delay_off = "10min"

[[state]]
name = "finished"
after = "running"
lasts = "30min"

[[state]]
name = "off"
"""
THREE = """[[state]]
name = "hot"
when = {{ a = {{ above = 6, hysteresis = {margin} }}, b.below = 5 }}
delay_on = {0}
delay_off = {1}

[[state]]
name = "warm"
when.a.above = 3
delay_on = {2}
delay_off = {3}

[[state]]
name = "cooling"
after = "warm"
lasts = {lasts}

[[state]]
name = "cold"
"""


def second_by_second(times, rows, delays, margin, lasts):  # noqa: C901
    """The history of THREE, from docs/rules.md alone. Times are whole seconds."""
    on_after = {"hot": delays[0], "warm": delays[2]}
    off_after = {"hot": delays[1], "warm": delays[3]}
    met, on, met_since = (dict.fromkeys(on_after, each) for each in (False, False, 0))
    news, history, is_high, cools_until = dict(zip(times, rows, strict=True)), [], False, 0

    def settle(now):
        nonlocal cools_until
        dates = {}
        for name in on:
            delay = on_after[name] if met[name] else off_after[name]
            if met[name] != on[name] and now - met_since[name] >= delay:
                on[name], dates[name] = met[name], met_since[name]
        before = history[-1][1] if history else None
        if ("warm" in dates and on["warm"]) or (before == "cooling" and on["hot"]):
            cools_until = 0
        if before == "warm" and (on["hot"] or not on["warm"]):
            cools_until = now + lasts
        holding = [*(name for name in on if on[name]), *["cooling"] * (now < cools_until), "cold"]
        if before is None:  # no state while a delay that began with the input may yet give one
            earlier = list(on)[: [*on, "cold"].index(holding[0])]
            if not any(met[name] and met_since[name] == times[0] for name in earlier):
                history.append((times[0], holding[0]))
        elif holding[0] != before:
            date = min((dates[n] for n in (before, holding[0]) if n in dates), default=now)
            history.append((max(date, history[-1][0]), holding[0]))

    for now in range(times[0], times[-1] + 1):
        if now > times[0]:
            settle(now)
        if now in news:
            a, b = news[now]
            is_high = a > 6 - margin * is_high
            for name, holds in (("hot", is_high and b < 5), ("warm", a > 3)):
                if holds != met[name]:
                    met[name], met_since[name] = holds, now
            settle(now)
    return history


@pytest.mark.parametrize("seed", range(40))
def test_the_history_equals_a_plain_references_at_irregular_times(seed):
    random = np.random.default_rng(seed)
    times = np.cumsum(np.ceil(random.exponential(3, 300) ** 2).astype(int)).tolist()
    rows = random.integers(0, 10, (300, 2)).repeat(random.integers(1, 4, 300), axis=0)[:300]
    delays = random.choice([0, 0, 3, 20, 90], 4).tolist()
    margin, lasts = int(random.choice([0, 2])), int(random.choice([5, 60, 400]))
    model = rules.parse_rules(THREE.format(*delays, margin=margin, lasts=lasts))
    backend, block = [("numba", 1 << 30), ("numba", 1), ("numpy", 13)][seed % 3]
    device = Device(model, backend, stale_after_s=1e6).feed(times, rows, block)
    expected = second_by_second(times, rows.tolist(), delays, margin, lasts)
    assert len(expected) > 3
    assert device.wait(times[-1] + 0.5).history == expected


def test_a_wash_is_one_run_and_is_finished_once_that_is_known():
    model = rules.parse_rules(WASHER)
    times, power = [0, 500, 510, 1000, 2000, 2500, 4000], [0, 90, 0, 90, 2, 90, 0]
    device = Device(model).feed(times, power).wait(9 * HOUR)
    assert device.history == [(0, "off"), (1000, "running"), (4000, "finished"), (6400, "off")]
    assert device.known_at == [0, 1030, 4600, 6400]
    rows = np.array([*power, 0], np.float32)[:, None]
    assert changes(model, np.array([*times, 9999.0]), rows) == device.history


def test_a_machine_that_runs_when_its_device_starts_was_never_off():
    model = rules.parse_rules(WASHER)
    running = Device(model).feed([0], [90]).wait(60)
    assert (running.history, running.known_at) == ([(0, "running")], [30])
    assert Device(model).feed([0, 5], [90, 0]).wait(60).history == [(0, "off")]


def test_a_reading_at_the_threshold_is_not_above_it():
    model = rules.parse_rules(rules.simple_rules("power", 0.3))
    assert Device(model).feed([0, 1], [0.3, 0.31]).history == [(0, "off"), (1, "running")]


def test_columns_that_come_apart_give_a_state_as_soon_as_all_have_come():
    model = rules.parse_rules(THREE.format(0, 0, 0, 0, margin=0, lasts=9))
    device = Device(model).feed([0], [[9, math.nan]]).wait(1)
    assert device.decider.verdict.describe(model.inputs) == "the input is faulty: b is missing"
    assert device.feed([3], [[math.nan, 1]]).wait(3.1).history == [(3, "hot")]


def test_a_counters_first_row_is_no_fault():
    device = Device(rules.parse_rules(rules.simple_rules("pulses/s", 1))).feed([0], [math.nan])
    assert not device.decider.verdict.describe(["pulses/s"])
    assert device.feed([10], [5]).history == [(10, "running")]


def test_a_device_has_its_own_threshold():
    model = rules.parse_rules(WASHER)
    blob = rules.own_thresholds(model, {("running", "power", "above"): 25})
    for calibration, state in ((b"", "running"), (blob, "off"), (blob[:-1], "running")):
        assert Device(model, calibration=calibration).feed([0], [20]).wait(60).state == state
    with pytest.raises(LociqError, match="no threshold `below`"):
        rules.own_thresholds(model, {("running", "power", "below"): 25})


def test_one_threshold_is_changed_and_the_rest_of_the_file_stays():
    changed = rules.with_threshold(WASHER, "running", "power", "above", 12.5)
    assert changed == WASHER.replace("10  #", "12.5  #")
    text = THREE.format(0, 0, 0, 0, margin=5, lasts=9)
    assert rules.with_threshold(text, "hot", "b", "below", -1) == text.replace("w = 5", "w = -1")
    assert rules.thresholds(rules.parse_rules(changed)) == [("running", "power", "above", 12.5)]


def test_a_new_threshold_catches_up_without_a_new_row():
    device = Device(rules.parse_rules(WASHER)).feed([0], [20]).wait(HOUR)
    higher = rules.parse_rules(WASHER.replace("10  #", "30  #")).roles[0].part
    device.decider.start(higher, device.terms, b"", HOUR)
    assert (device.state, device.decider.since) == ("off", HOUR)
    assert device.wait(99 * HOUR).state == "off"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it_opens_as_a_model(tmp_path, encoding):
    text = WASHER.replace("finished", "terminé").replace("power", "ENERGY.Power")
    (path := tmp_path / "w.toml").write_text(text + "alarm = true\n", encoding, newline="\r\n")
    model = Model.unpack(Model.load(path).pack())
    assert (model.inputs, model.classes) == (("ENERGY.Power",), ("running", "terminé", "off"))
    assert model.alarms == ("off",)
    with pytest.raises(MalformedError, match="upgrade lociq"):
        FORMAT.unpack(model.roles[0].part.blob)  # as an agent without rules would


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("delay_off", "delay_of", "line 7: there is no key 'delay_of'; the nearest is 'delay_off'"),
        ("above", "abov", "line 5: there is no key 'abov'; the nearest is 'above'"),
        ("power.above", "power", "line 5: `power`: write a condition as in"),
        ("= 10", '= "10 W"', "line 5: `above`: '10 W' is no number"),
        ("= 10", "= nan", "line 5: `above`: nan is no number"),
        ('"30s"', "30s", "line 6: this is not TOML"),
        ('"30s"', '"soon"', "line 6: `delay_on`: 'soon' is no length of time"),
        ('after = "running"', 'after = "runing"', "line 11: .* the nearest is 'running'"),
        ('after = "running"', 'after = "finished"', r"line 11: `after` goes in a circle"),
        ('after = "running"\n', "", "line 11: `lasts` needs `after`"),
        ("# watts", "\nwhen.power.below = 5", "line 6: 'running' can never hold, as no value"),
        ('"off"', '"off"\n[[state]]\nname = "x"', "line 16: 'x' can never hold, as 'off' comes"),
        (
            'after = "running"\nlasts = "30min"',
            'when.power.above = 99\ndelay_on = "1min"',
            "line 9: 'finished' can never hold, as 'running' comes first",
        ),
        ('[[state]]\nname = "off"', "", "line 9: nothing says what the state is"),
        ('name = "running"', "", "line 3: a state needs a name"),
        ("version = 1", "version = 2", "line 1: .* upgrade lociq"),
        ("version = 1", 'model = "gone.lqm"', "line 1: the model does not open"),
        ("[[state]]", "[[states]]", "line 3: there is no key 'states'; the nearest is 'state'"),
    ],
)
def test_a_mistake_gets_its_line_and_its_cause(tmp_path, old, new, message):
    (path := tmp_path / "w.toml").write_text(WASHER.replace(old, new))
    with pytest.raises(LociqError, match=f"w.toml, {message}"):
        Model.load(path)


def test_a_pasted_file_means_the_same():
    pasted = WASHER.replace('r = "running"', 'r = "Running"').replace("= 1\n", '= "1"\n')
    pasted = pasted.replace(" = ", "\u00a0= ").replace("\n", "\r")
    assert rules.parse_rules(pasted).id == rules.parse_rules(WASHER).id


def test_a_column_that_the_input_lacks_gets_its_line_and_the_nearest_name():
    model = rules.parse_rules(WASHER.replace("power", "powr"))
    assert rules.missing_columns(model, ["volts", "power"]) == (
        "line 5: there is no column 'powr'; the nearest is 'power'"
    )
    assert not rules.missing_columns(model, ["powr"])


@pytest.mark.parametrize(
    "change", [{"state": 3}, {"when": (1,)}, {"delay_on_s": math.nan}, {"after": "x"}]
)
def test_damaged_rules_are_refused(change):
    part = rules.parse_rules(WASHER).roles[0].part
    first, *rest = part.rules.rules
    with pytest.raises(MalformedError):
        replace(part, rules=replace(part.rules, rules=(first._replace(**change), *rest)))
    assert DevicePart.unpack(part.blob).rules == part.rules


def test_a_state_follows_one_of_a_learned_models(tmp_path):
    train(as_trace(*on_change(*plug(1)))).save(tmp_path / "plug.lqm")
    text = 'model = "plug.lqm"\n[[state]]\nname = "done"\nafter = "on"\nlasts = "30min"\n'
    (tmp_path / "r.toml").write_text(text)
    model = Model.unpack(Model.load(tmp_path / "r.toml").pack())
    signal = plug(2, runs=2)
    device = Device(model).feed(*on_change(*signal)[:2]).wait(signal[0][-1] + HOUR)
    assert [state for _, state in device.history] == ["off", *["on", "done", "off"] * 2]
    starts = [at for at, state in device.history if state != "off"]
    assert starts == [at for at, _ in true_history(*signal)[1:]]
    assert device.history[3][0] - device.known_at[2] == pytest.approx(1800, abs=5)
    assert rules.parse_rules(text, model).id == model.id
    again = Device(model).feed([0, 900, 1000], [600, 0, 600]).wait(1200)
    assert again.history == [(0, "on"), (900, "done"), (1000, "on")]


def test_train_takes_a_machine_with_its_pauses_as_one_state(tmp_path):
    def with_pauses(seed, standby):
        times, power, label = plug(seed, standby)
        is_inside = label & np.roll(label, 30) & np.roll(label, -30)
        return times, np.where(is_inside & (times % 900 < 200), 2, power), label

    model = train(as_trace(*with_pauses(1, standby=1)))
    assert rules.in_words(model).startswith("on while power is above ")
    signal = with_pauses(2, standby=8)
    assert Device(model).feed(*signal[:2]).history == true_history(*signal)
    assert rules.thresholds(rules.parse_rules(model.rules_text)) == rules.thresholds(model)
    model.save(tmp_path / "m")
    done = rules.parse_rules('model = "m"\n[[state]]\nname = "done"\nafter = "on"\n', tmp_path)
    states = [state for _, state in Device(done).feed(*signal[:2]).history]
    assert states == ["off", *["on", "done"] * 6]


def test_a_boundary_lies_midway_on_a_logarithmic_scale():
    model = train(as_trace(*plug(1, standby=2)))
    rows = np.repeat([12, 120], 50).astype(np.float32)[:, None]
    assert not model.rules_text
    assert changes(model, np.arange(100) * 10.0, rows) == [(0, "off"), (500, "on")]
