from collections import Counter
from types import SimpleNamespace

from lociq.service.overload import FALL_S, FALL_STEPS, RISE_STEPS, OverloadControl, OverloadEvent


class LoadedCentral:
    def __init__(self):
        self.controller, self.counts = SimpleNamespace(surcharge_steps=0), Counter()
        self.overload = OverloadControl(self.controller, self.counts)
        self.now, self.keyframes, self.events = 0.0, 0, []

    def echo(self, waits_s, keyframes=0, packets=300):
        self.counts["applied"] += packets
        self.keyframes += keyframes
        self.now += 1
        assert self.overload.next_wake() <= self.now
        sent = self.overload.echo(self.now)
        self.now += waits_s
        self.events += filter(None, [self.overload.hear(sent, self.keyframes, self.now)])
        return self.controller.surcharge_steps


def test_prices_rise_while_the_queue_grows_and_fall_slowly():
    central = LoadedCentral()
    assert [central.echo(s) for s in (0.1, 3, 5, 4)] == [0, RISE_STEPS, *[2 * RISE_STEPS] * 2]
    central.counts["ignored"] += 1
    assert central.echo(0.1) == 2 * RISE_STEPS
    assert central.events == [OverloadEvent.BEGAN, OverloadEvent.FRAMES_LOST]
    central.now += FALL_S
    assert central.echo(0.1) == 2 * RISE_STEPS - FALL_STEPS
    central.overload.hear(b"junk", 0, central.now + 100)
    assert central.overload.behind_s < 1


def test_a_queue_of_keyframes_raises_no_price():
    assert LoadedCentral().echo(5, keyframes=300) == 0


def test_a_pause_is_no_overload_but_a_few_slow_packets_are():
    central = LoadedCentral()
    steps = [central.echo(waits_s, packets=3) for waits_s in (9, 0.1, 3, 0.1, 3, 4)]
    assert steps == [0, 0, 0, 0, 0, RISE_STEPS]


def test_a_steep_overload_raises_the_price_again_before_the_first_rise_can_show():
    central = LoadedCentral()
    sent, steps = [central.overload.echo(at) for at in (1.0, 1.5, 2.0)], []
    for echo, now in zip(sent, (3.5, 4.5, 6.0), strict=True):
        central.counts["applied"] += 300
        central.overload.hear(echo, 0, now)
        steps.append(central.controller.surcharge_steps)
    assert steps == [RISE_STEPS, RISE_STEPS, 2 * RISE_STEPS]
