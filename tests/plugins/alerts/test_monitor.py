"""The rules on a made-up clock."""

import gc
import json
import random

import pytest
from msgspec.structs import replace

from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Measurement, Renamed, Report, Status, ValuesRead
from lociq.fleet.plans import Naming, RolloutPlan
from lociq.plugins.alerts import saving
from lociq.plugins.alerts.alert import Alert
from lociq.plugins.alerts.monitor import SETTLING_S, AlertMonitor
from lociq.plugins.alerts.outbox import MAX_MESSAGES, AlertOutbox, QueuedMessage
from lociq.plugins.alerts.rules import SubjectIdentity, parse_rules
from tests.support.fleet import small_model

START = 1_800_000_000.0


class Plant:
    """A monitor with one receiver, and a database that saves at every step."""

    def __init__(self, *rules):
        self.rules = parse_rules("".join(f"[[alert]]\n{rule}\n" for rule in rules))
        self.now, self.rows, self.received = START, {}, []
        self.identities, self.reports, self.plans, self.totals = {}, {}, {}, {}
        self.restart()
        self.wait(SETTLING_S)

    def restart(self):
        self.monitor = AlertMonitor(AlertOutbox(), self._identify, lambda s, _: self.totals)
        self.follow(self.rules)
        for key in saving.restore(self.monitor, self.rows, self.now):
            del self.rows[key]
        self.monitor.start(self.now)
        for report in self.reports.values():
            status = Status.OFFLINE if report.status is Status.OFFLINE else Status.STALE
            self.monitor.note_report(replace(report, status=status, problem=""), self.now)

    def follow(self, rules):
        self.rules = rules
        self.monitor.outbox.set_receivers({rule.name: {"phone"} for rule in rules})
        self.monitor.note_plans(self.plans, self.now)
        self.monitor.set_rules(rules, self.now)

    def mark(self, kind, *alarms):
        self.plans[kind] = RolloutPlan(
            small_model(), naming=Naming(marks=dict.fromkeys(alarms, True))
        )
        self.monitor.note_plans(self.plans, self.now)

    def show(self, subject, state, status="live", problem="", kind="", site=""):
        before = self.reports.get(subject)
        if not before or before.last_state != state:
            self.monitor.note_change(Change(subject, self.now, state, 0.97, False, kind), self.now)
        report = Report(
            subject, self.now, Status(status), state, 0.97, "m", problem, kind, site=site
        )
        self.reports[subject] = report
        self.monitor.note_report(report, self.now)

    def recall(self, subject, state, ago_s):
        self.monitor.note_change(Change(subject, self.now - ago_s, state, 0.9, True), self.now)
        self.reports[subject] = replace(self.reports[subject], last_state=state)

    def wait(self, seconds, deliver=True):
        """Returns the titles of the messages of that time."""
        before, outbox = len(self.received), self.monitor.outbox
        for _ in range(round(seconds)):
            self.now += 1
            self.monitor.review(self.now)
            while deliver and (message := outbox.next_for("phone", self.now)):
                self.received.append(message)
                outbox.note_taken(message.id, "phone")
            rows = self.rows | saving.take_unsaved(self.monitor)
            self.rows = {key: row for key, row in rows.items() if row is not None}
        return [message.title for message in self.received[before:]]

    def _identify(self, subject):
        return self.identities.get(subject, SubjectIdentity())


HELD = 'name = "cavitation"\nstate = "cavitating"\nfor = "2min"'


def test_an_alert_waits_for_its_hold_time_names_its_evidence_and_says_when_it_is_over():
    plant = Plant(HELD)
    plant.identities["p"] = SubjectIdentity("North well")
    plant.show("p", "cavitating")
    assert plant.wait(119) == []
    plant.show("p", "pumping")
    plant.show("p", "cavitating")
    assert plant.wait(119) == []
    assert plant.wait(3600) == ["Alert: North well (p): cavitation"]
    assert "cavitating (confidence 97%), since 2027-01-15" in plant.received[0].text
    plant.show("p", "pumping")
    assert plant.wait(3) == ["Resolved: North well (p): cavitation"]
    assert "after 1 h 1 min" in plant.received[1].text
    assert list(plant.rows) == ["ended"]


def test_silence_neither_ends_an_alert_nor_starts_one():
    plant = Plant(HELD)
    plant.show("raised", "cavitating")
    assert len(plant.wait(200)) == 1
    plant.show("waiting", "cavitating")
    plant.wait(5)
    for subject in ("raised", "waiting"):
        plant.show(subject, "cavitating", "offline")
    assert plant.wait(600) == []
    plant.recall("waiting", "", 600)  # it had lost power
    plant.show("waiting", "idle")
    plant.show("raised", "cavitating")
    assert plant.wait(600) == []


def test_a_device_that_only_lacks_its_first_model_is_not_silent():
    plant = Plant('status = "silent"')
    titles = []
    for status in (Status.WAITING, Status.OFFLINE, Status.WAITING):
        plant.monitor.note_report(Report("p", plant.now, status, None, 0, "", ""), plant.now)
        titles.append([title.partition(":")[0] for title in plant.wait(20)])
    assert titles == [[], ["Alert"], ["Resolved"]]


def test_a_failed_sensor_is_not_mended_by_going_offline():
    plant = Plant('status = "stale"', "problem = true")
    plant.show("p", "idle", "stale", "flow is stuck")
    assert plant.wait(15) == ["Alert: p: problem", "Alert: p: stale"]
    assert "flow is stuck" in plant.received[0].text
    plant.show("p", "idle", "offline")
    assert plant.wait(60) == []
    plant.show("p", "idle")
    assert len(plant.wait(15)) == 2


@pytest.mark.parametrize("spread_s", [1, 200])
def test_an_outage_of_a_thousand_devices_is_one_message_and_so_is_its_end(spread_s):
    plant = Plant('status = "offline"')
    for status in ("offline", "live"):
        for number in range(1000):
            plant.show(f"p{number}", "idle", status)
            plant.wait(number % (1000 // spread_s) == 0)
        plant.wait(15)
    raised, resolved = plant.received
    assert raised.title == "Alert: 1,000 devices: offline"
    assert resolved.title == "Resolved: 1,000 devices: offline"
    assert "And 990 more" in raised.text
    assert json.loads(raised.payload())["count"] == 1000


def test_a_flapping_device_makes_no_storm_and_ends_with_the_truth():
    plant = Plant('state = "cavitating"')
    for step in range(1201):
        plant.show("p", "idle" if step % 2 else "cavitating")
        plant.wait(3)
    plant.wait(60)
    assert len(plant.received) <= 20 + 3660 / 30 + 1
    assert plant.received[-1].event == "raised"
    assert plant.received[-1].alerts[0]["ended"] is None


def test_a_value_must_come_back_by_its_hysteresis():
    plant = Plant('value = "level"\nabove = 0.9\nbelow = 0.1\nhysteresis = 0.05')
    plant.show("tank", "idle")
    events = []
    for level in (0.88, 0.91, 0.88, 0.86, 0.84, 0.12, 0.09, 0.14, 0.16):
        plant.monitor.note_values(ValuesRead("tank", plant.now, {"level": level}), plant.now)
        events += [(level, title.partition(":")[0]) for title in plant.wait(5)]
    assert events == [(0.91, "Alert"), (0.84, "Resolved"), (0.09, "Alert"), (0.16, "Resolved")]
    assert "level is 0.91" in plant.received[0].text


def test_the_budget_and_marked_states_alert():
    plant = Plant('budget = "tight"', "alarm = true")
    plant.show("p", "idle")
    plant.monitor.note_budget("holds", "", plant.now)
    assert plant.wait(5) == []
    plant.monitor.note_budget("over", "Upkeep breaks it.", plant.now)
    plant.mark("", "idle")
    assert plant.wait(5) == ["Alert: the budget: budget tight", "Alert: p: alarm"]
    plant.monitor.note_budget(None, "", plant.now)
    assert plant.wait(5) == []
    plant.restart()
    for titles in ([], ["Resolved: the budget: budget tight"]):
        plant.monitor.note_budget("holds", "", plant.now)
        assert plant.wait(SETTLING_S) == titles


def test_a_state_is_an_alarm_only_in_the_kind_that_marks_it():
    plant = Plant("alarm = true")
    plant.mark("fridge", "idle")
    plant.mark("pump")
    for kind in ("fridge", "pump"):
        plant.show(f"{kind}-1", "idle", kind=kind)
    assert plant.wait(5) == ["Alert: fridge-1: alarm"]


def test_waits_that_end_early_leave_nothing_behind():
    plant = Plant('state = "idle"\nfor = "1d"')

    def play(changes):
        for _ in range(changes):
            for state in ("idle", "pumping"):
                plant.show("p", state)
                plant.wait(35)
        return sum(isinstance(each, Alert) for each in gc.get_objects())

    assert play(2) >= play(20)


def test_a_limit_runs_its_time_on_the_value_from_before_a_restart():
    plant = Plant('name = "full"\nvalue = "level"\nabove = 1\nfor = "10min"')
    plant.show("tank", "idle")
    plant.monitor.note_values(ValuesRead("tank", plant.now, {"level": 2}), plant.now)
    plant.reports["tank"] = replace(plant.reports["tank"], values={"level": Measurement(2, 0)})
    plant.wait(500)
    plant.restart()
    plant.show("tank", "idle")
    assert plant.wait(105) == ["Alert: tank: full"]


@pytest.mark.parametrize(("lasted_s", "alerts"), [(300, 1), (100, 0)])
def test_an_alarm_from_the_spool_alerts_if_it_ran_its_time(lasted_s, alerts):
    plant = Plant(HELD)
    plant.show("p", "pumping", "offline")
    plant.wait(1000)
    changes = [("cavitating", 900), ("idle", 900 - lasted_s)]
    for state, ago_s in changes:
        plant.recall("p", state, ago_s)
    plant.reports["p"] = replace(plant.reports["p"], last_state="idle")
    plant.show("p", "idle")
    assert plant.wait(600) == ["Late alert: p: cavitation"] * alerts
    for message in plant.received:
        assert "after 5 min" in message.text
        assert message.alerts[0]["late"]


@pytest.mark.parametrize(("lasted_s", "alerts"), [(300, 1), (100, 0)])
def test_time_with_no_state_does_not_count_as_held(lasted_s, alerts):
    plant = Plant(HELD)
    plant.show("p", "pumping", "offline")
    plant.wait(1000)
    for state, ago_s in (("cavitating", 900), ("", 900 - lasted_s), ("idle", 10)):
        plant.recall("p", state, ago_s)
    assert plant.wait(60) == ["Late alert: p: cavitation"] * alerts


def test_a_late_alarm_that_goes_on_counts_its_time_from_its_start():
    plant = Plant(HELD)
    plant.show("p", "pumping", "offline")
    plant.wait(1000)
    plant.recall("p", "cavitating", 500)
    plant.show("p", "cavitating")
    assert plant.wait(3) == ["Late alert: p: cavitation"]
    plant.show("p", "idle")
    assert plant.wait(3) == ["Resolved: p: cavitation"]


def test_reminders_stop_at_an_acknowledgement():
    plant = Plant('state = "cavitating"\nrepeat = "10min"')
    plant.show("p", "cavitating")
    assert plant.wait(1300) == ["Alert: p: cavitating", *["Still open: p: cavitating"] * 2]
    assert plant.monitor.acknowledge(None, "p", plant.now) == 1
    with pytest.raises(LociqError, match="no such alert"):
        plant.monitor.acknowledge(None, "p", plant.now)
    plant.wait(1)
    plant.restart()
    plant.show("p", "cavitating")
    assert plant.wait(1300) == []


def test_a_mute_hides_maintenance_and_not_what_outlasts_it():
    plant = Plant('state = "cavitating"', 'status = "offline"')
    for subject in ("mended", "broken"):
        plant.monitor.mute(subject, plant.now + 600, "new seals", plant.now)
        plant.show(subject, "idle", "offline")
    plant.wait(100)
    plant.restart()
    assert plant.wait(400) == []
    plant.show("mended", "idle")
    assert plant.wait(200) == ["Alert: broken: offline"]
    plant.recall("mended", "cavitating", 500)
    plant.recall("mended", "idle", 400)
    assert plant.wait(60) == []


def test_a_changed_tag_or_a_retirement_ends_an_alert():
    plant = Plant('state = "cavitating"\ntags = "north"')
    for subject in ("a", "b"):
        plant.show(subject, "cavitating")
    assert plant.wait(5) == []
    for subject in ("a", "b"):
        plant.identities[subject] = SubjectIdentity(tags={"north"})
        plant.monitor.reidentify(subject, plant.now)
    assert plant.wait(5) == ["Alert: 2 devices: cavitating"]
    del plant.identities["a"]
    plant.monitor.reidentify("a", plant.now)
    plant.monitor.retire("b", plant.now)
    assert plant.wait(5) == ["Resolved: 2 devices: cavitating"]
    assert "until it was retired" in plant.received[1].text


def test_a_restart_does_not_take_the_roll_call_for_a_fault_and_keeps_a_long_hold():
    plant = Plant('status = "silent"', 'status = "offline"\nfor = "1h"')
    plant.show("answers", "idle")
    plant.show("does-not", "idle")
    plant.show("gone", "idle", "offline")
    assert len(plant.wait(3000)) == 1
    plant.restart()
    plant.wait(5)
    plant.show("answers", "idle")
    assert plant.wait(620) == ["Alert: does-not: stale or offline", "Alert: gone: offline for 1h"]


@pytest.mark.parametrize("seed", range(8))
def test_restarts_and_a_dead_receiver_neither_lose_nor_repeat(seed):
    """Each long episode is told exactly once, and so is its end."""
    rng, plant = random.Random(seed), Plant('state = "cavitating"\nfor = "10s"')
    for _ in range(6):
        for state in ("cavitating", "idle"):
            plant.show("p", state)
            for _ in range(3):
                plant.wait(rng.choice([1, 2, 11]), deliver=rng.random() < 0.5)
                plant.restart()
                plant.show("p", state)
            plant.wait(13, deliver=rng.random() < 0.5)
    plant.wait(1)
    assert [message.event for message in plant.received] == ["raised", "resolved"] * 6


def test_saved_rows_of_a_removed_rule_or_damaged_ones_are_dropped():
    plant = Plant('state = "cavitating"')
    plant.show("p", "cavitating")
    plant.wait(5)
    plant.rows |= {"mute q": "[1]", "message 1": "{", "ended": "[9, []]"}
    plant.rules = parse_rules('[[alert]]\nstatus = "offline"')
    plant.restart()
    assert plant.rows == {}


def test_the_outbox_is_bounded_and_waits_briefly_for_the_store():
    plant = Plant('state = "cavitating"')
    plant.show("p", "cavitating")
    plant.wait(1, deliver=False)
    outbox = plant.monitor.outbox
    assert outbox.next_for("phone", plant.now - 1) is None
    message = outbox.next_for("phone", plant.now)
    for number in range(MAX_MESSAGES + 1):
        outbox.add(QueuedMessage(message._replace(id=str(number))))
    assert (outbox.backlog(), outbox.dropped) == ({"phone": MAX_MESSAGES}, {"phone": 2})


def test_one_alarm_after_another_is_an_alert_of_its_own():
    plant = Plant('alarm = true\nfor = "10s"')
    plant.mark("", "idle", "pumping")
    plant.show("p", "idle")
    plant.wait(20)
    plant.show("p", "pumping")
    plant.wait(1)
    plant.restart()
    plant.show("p", "pumping")
    plant.wait(60)
    told = [(m.event, m.alerts[0]["evidence"].split()[0]) for m in plant.received]
    assert told == [("raised", "idle"), ("resolved", "idle"), ("raised", "pumping")]
    for _ in range(50):
        for state in ("idle", "pumping"):
            plant.show("p", state)
    assert len(plant.wait(60)) == 1
    assert [alert.state for alert in plant.monitor.open_alerts()] == ["pumping"]
    assert len(plant.rows) == 2


def test_a_renamed_state_keeps_its_alert_and_its_rule():
    plant = Plant('state = "idle"')
    plant.mark("")
    plant.show("p", "idle")
    assert len(plant.wait(5)) == 1
    plant.monitor.note_renamed(Renamed("", ("p",), {"idle": "resting"}))
    plant.plans[""] = plant.plans[""].named({"idle": "resting"})
    plant.monitor.note_plans(plant.plans, plant.now)
    plant.monitor.note_report(replace(plant.reports["p"], last_state="resting"), plant.now)
    assert plant.wait(5) == []
    plant.show("p", "pumping")
    assert plant.wait(5) == ["Resolved: p: idle"]
    plant.monitor.note_change(Change("p", plant.now, "idle", 0.9, False), plant.now)
    assert plant.wait(5) == ["Alert: p: idle"]
    assert "resting" in plant.received[-1].text


def test_a_change_that_is_dated_back_counts_from_its_start():
    plant = Plant(HELD)
    plant.show("p", "pumping")
    plant.wait(200)
    plant.monitor.note_change(Change("p", plant.now - 100, "cavitating", 0.9, False), plant.now)
    assert plant.wait(19) == []
    assert plant.wait(3) == ["Alert: p: cavitation"]


@pytest.mark.parametrize("mended", [False, True])
def test_a_mute_quiets_an_open_alert_until_it_ends(mended):
    plant = Plant('state = "cavitating"\nrepeat = "1min"')
    plant.show("p", "cavitating")
    plant.wait(5)
    plant.monitor.mute("p", plant.now + 600, "", plant.now)
    assert all(alert.acknowledged_at for alert in plant.monitor.open_alerts())
    assert plant.wait(200) == []
    plant.restart()
    plant.show("p", "idle" if mended else "cavitating")
    assert plant.wait(398) == []
    assert plant.wait(10) == [f"{'Resolved' if mended else 'Alert'}: p: cavitating"]


def test_a_site_that_goes_offline_is_one_alert_with_its_name():
    plant = Plant('status = "silent"\nfor = "1min"')
    for status in ("live", "offline", "offline", "live"):
        for number in range(30):
            plant.show(f"hall.m{number}", "idle", status, site="hall")
        plant.wait(100)
        plant.restart()
    assert [(m.event, m.count_alerts, m.alerts[0]["subject"]) for m in plant.received] == [
        ("raised", 1, "hall"),
        ("resolved", 1, "hall"),
    ]
    plant.show("hall.m1", "idle", "stale", "its input is silent", site="hall")
    for number in range(2, 30):
        plant.show(f"hall.m{number}", "idle", site="hall")
    plant.show("hall.m0", "idle", site="hall")
    assert plant.wait(200) == ["Alert: hall.m1: stale or offline for 1min"]


def test_too_many_starts_are_counted_through_a_restart_and_pass_with_time():
    plant = Plant('name = "short cycles"\nstarts = "pumping"\nabove = 3\nwithin = "10min"')
    titles = []
    for _ in range(4):
        for state in ("idle", "pumping"):
            plant.show("p", state)
            titles.append(plant.wait(50))
        plant.restart()
    assert titles == [[]] * 7 + [["Alert: p: short cycles"]]
    assert "4 starts in 10 min" in plant.received[0].text
    plant.show("p", "pumping")
    assert plant.wait(245) == []
    assert plant.wait(10) == ["Resolved: p: short cycles"]


def test_a_service_is_due_after_its_hours_and_ends_with_a_reset():
    plant = Plant('name = "service"\nhours = "pumping"\nabove = 500')
    plant.totals = {"pumping": {"seconds": 500 * 3600 - 100}, "idle": {"seconds": 1e9}}
    plant.show("p", "pumping")
    assert plant.wait(99) == []
    plant.totals["pumping"]["seconds"] += 100
    assert plant.wait(3) == ["Alert: p: service"]
    plant.totals["pumping"]["seconds"] = 0
    plant.monitor.reidentify("p", plant.now)
    assert plant.wait(3) == ["Resolved: p: service"]


def test_no_run_counts_from_the_end_of_the_last_whatever_came_since():
    plant = Plant('no_run = "pumping"\nfor = "10min"')
    for state in ("pumping", "idle", "cavitating"):
        plant.show("p", state)
        assert plant.wait(290) == []
    plant.restart()
    plant.show("p", "idle")
    assert plant.wait(25) == ["Alert: p: not pumping for 10min"]
    plant.show("p", "pumping")
    assert plant.wait(3) == ["Resolved: p: not pumping for 10min"]


def test_new_rules_leave_the_alerts_of_the_others_alone():
    plant = Plant('state = "idle"', 'state = "pumping"')
    for state in ("idle", "pumping", "cavitating"):
        plant.show(state, state)
    assert len(plant.wait(5)) == 2
    plant.follow(parse_rules('[[alert]]\nstate = "idle"\n[[alert]]\nstate = "cavitating"'))
    assert plant.wait(5) == ["Alert: cavitating: cavitating"]
    assert sorted(plant.rows) == ["alert 0 cavitating cavitating", "alert 0 idle idle"]


def test_a_late_alert_that_the_last_release_had_yet_to_send_is_sent_once():
    plant = Plant('state = "idle"')
    alert = ["idle", "p", START - 90, "idle", True, START, START - 30, 1, False, None, None]
    plant.rows["alert 1 p idle"] = json.dumps([1, True, alert])
    for titles in (["Late alert: p: idle"], []):
        plant.restart()
        assert plant.wait(5) == titles


def test_a_state_that_is_shown_before_its_backlog_takes_its_times_from_the_changes():
    plant = Plant('state = "idle"', 'state = "pumping"')
    plant.show("p", "idle")
    plant.wait(100)
    ahead = replace(plant.reports["p"], last_state="pumping", since=plant.now)
    plant.monitor.note_report(ahead, plant.now)
    assert plant.wait(3) == []
    plant.recall("p", "pumping", 53)
    plant.wait(60)
    _, ended, raised = plant.received
    assert "after 50 s" in ended.text and raised.alerts[0]["since"] == ended.alerts[0]["ended"]

    plant.monitor.note_report(replace(ahead, last_state="idle"), plant.now)  # no change follows
    assert sorted(plant.wait(35)) == ["Alert: p: idle", "Resolved: p: pumping"]
