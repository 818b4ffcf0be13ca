import math

import pytest

from lociq.common.errors import LociqError
from lociq.plugins.alerts.rules import SubjectIdentity, parse_rules

SECRET = "hunter2-token"


def test_rules_take_their_defaults_and_get_distinct_names():
    first, second, third, limit = parse_rules(
        """
        version = 1
        notify = "json://a"
        [[alert]]
        state = "cavitating"
        for = "2min"
        [[alert]]
        status = "silent"
        notify = []
        [[alert]]
        status = ["stale", "offline"]
        for = 0
        notify = ["json://b", "json://b"]
        [[alert]]
        value = "level"
        below = 0.1
        above = 2
        repeat = "1h"
        """
    )
    assert (first.name, first.hold_s, first.notify) == ("cavitating for 2min", 120, ("json://a",))
    assert (second.name, second.notify, second.repeat_s) == ("stale or offline", (), math.inf)
    assert (third.name, third.notify) == ("stale or offline (rule 3)", ("json://b",))
    assert (limit.name, limit.repeat_s) == ("level below 0.1 or above 2", 3600)
    assert "json" not in repr(first)


def test_a_rule_covers_its_devices_and_its_tags():
    (rule,) = parse_rules('[[alert]]\nstate = 3\ndevices = "pump-1?"\ntags = ["north", 7]')
    assert rule.condition.states == ("3",)
    assert rule.covers("pump-12", SubjectIdentity())
    assert rule.covers("well", SubjectIdentity(tags={"7"}))
    assert not rule.covers("pump-2", SubjectIdentity(tags={"south"}))


def test_a_group_has_the_state_and_its_members_the_status():
    state, status = parse_rules('[[alert]]\nstate = "idle"\n[[alert]]\nstatus = "offline"')
    group, member = ("group/hall", SubjectIdentity()), ("pi", SubjectIdentity(is_member=True))
    assert (state.covers(*group), state.covers(*member)) == (True, False)
    assert (status.covers(*group), status.covers(*member)) == (False, True)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "has no rule"),
        ('[alert]\nstate = "a"', r"\[\[alert\]\]"),
        ('version = 2\n[[alert]]\nstate = "a"', "version = 1"),
        ('[[alerts]]\nstate = "a"', "write `alert`"),
        ("[[alert]]\nstate = a", "no TOML.*line 2"),
        ('[[alert]]\nState = "a"', "rule 1: .* write `state`"),
        ('[[alert]]\nstate = "a"\nstatus = "offline"', "exactly one"),
        ("[[alert]]\nstate = []", "empty list"),
        ('[[alert]]\nstatus = "down"', "one of live"),
        ('[[alert]]\nstate = "a"\nfor = "2 minutes or so"', "`for` takes a length"),
        ('[[alert]]\nstate = "a"\nabove = 1', "goes with `value`"),
        ('[[alert]]\nvalue = "level"', "`above` or `below`"),
        ('[[alert]]\nvalue = "level"\nabove = "1,5"', "takes a number"),
        ('[[alert]]\nvalue = "level"\nabove = nan', "takes a number"),
        ('[[alert]]\nvalue = "level"\nabove = 1\nbelow = 2', "swap them"),
        ('[[alert]]\nvalue = "level"\nabove = 1\nhysteresis = -1', "`hysteresis`"),
        ('[[alert]]\nbudget = "over"\ntags = "north"', "whole fleet's"),
        ('[[alert]]\nstarts = "a"\nabove = 3', "within"),
        ('[[alert]]\nhours = "a"', "above = 500"),
        ('[[alert]]\nno_run = "a"', "for = "),
        ("[[alert]]\nalarm = false", "alarm = true"),
        ('[[alert]]\nalarm = true\nname = "a"\n' * 2, "rule 2: an earlier rule"),
        ("[[alert]]\nalarm = true\n" * 101, "more than 100"),
        (f'[[alert]]\nalarm = true\nnotify = [["json://{SECRET}@a"]]', "`notify` takes"),
        (f'[[alert]]\nalarm = true\nfor = "json://{SECRET}@a"', "`for` takes"),
        (f'[[alert]]\nalarm = true\nnotify = "json://{SECRET}@a', "no TOML"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(text, reason):
    with pytest.raises(LociqError, match=reason) as refusal:
        parse_rules(text)
    assert SECRET not in str(refusal.value)
