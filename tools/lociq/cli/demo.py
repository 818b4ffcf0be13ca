"""`lociq demo`"""

import argparse
import logging
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from lociq.agent import Device
from lociq.budget.limit import format_bytes
from lociq.cli import central
from lociq.cli.flags import flags_of
from lociq.cli.http_options import add_server_arguments
from lociq.common.errors import LociqError
from lociq.model.model import Model
from lociq.model.rules import in_words, parse_rules, simple_rules
from lociq.plugins.states.plugin import States
from lociq.sim.brokered import BrokerNetwork
from lociq.sim.embedded import embedded_broker
from lociq.sim.first_day import FirstDay, PumpFeeder
from lociq.sim.options import ReplayOptions
from lociq.sim.playlist import Playlist
from lociq.sim.pumps import FEATURES, TYPICAL, simulate_pumps, simulate_washers
from lociq.sim.replay import Replay
from lociq.sim.rivals.catalogue import RIVALS
from lociq.sim.rivals.inputs import RivalInputs
from lociq.transport.mqtt.broker import Broker

PUMPS = 8
WASHERS = 20
HOUR_ROWS, DAY_MINUTES = 3600, 1440
RUNNING_W, PAUSE_MINUTES = 10, 5
LIVE_MINUTE_S = 0.5
"""On the page, the laundry's day passes in twelve minutes."""

_say = partial(print, flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_server_arguments(parser)
    add = flags_of(parser)
    add("--by-hand", "with --http, leave finding and naming states to you")


def run(args: argparse.Namespace) -> None:
    from lociq.model.train import train  # SciPy is slow to import

    _say(
        f"The sensors are simulated: {PUMPS} pumps, each with {len(FEATURES)} noisy values a "
        f"second and {len(TYPICAL)} states."
    )
    _say("Training on other pumps' labelled readings ...")
    model = train(simulate_pumps(4, 1500, seed=1, dwell_rows=60))
    with embedded_broker() as broker:
        _say(f"Playing an hour through {PUMPS} agents and a central, over MQTT at {broker} ...")
        _compare(model, broker)
        _play_laundry()
        if args.http:
            _stay(args, broker)
        else:
            _say("\nTo watch both in a browser: lociq demo --http 8080")


def _compare(model: Model, broker: Broker) -> None:
    hour, options = simulate_pumps(PUMPS, HOUR_ROWS, seed=2), ReplayOptions()
    with BrokerNetwork(broker, options.central.topics) as network:
        ours = Replay(model, hour, options, network=network).run()
    (raw,) = RIVALS["raw-forest"].play(RivalInputs(Playlist(model, hour)), 1, options)

    _say(f"\n{'':<15}{'accuracy':>8}{'messages':>10}{'data':>10}{'upkeep':>10}")
    for name, outcome in ("every reading", raw), ("lociq", ours):
        bill = outcome.bill
        data, upkeep = format_bytes(bill.data_bytes), format_bytes(bill.upkeep_bytes)
        _say(f"{name:<15}{outcome.accuracy:>8.3f}{bill.messages:>10,}{data:>10}{upkeep:>10}")
    saving = raw.bill.wire_bytes / ours.bill.wire_bytes
    _say(f"\nWith upkeep, lociq sent 1/{saving:.0f} of the bytes.")


def _washer_rules(minute_s: float) -> Model:
    return parse_rules(simple_rules("power", RUNNING_W, delay_off_s=PAUSE_MINUTES * minute_s))


def _play_laundry() -> None:
    rules, day = _washer_rules(60), simulate_washers(WASHERS, DAY_MINUTES, seed=5)
    _say(f"\nA day of {WASHERS} simulated washers, over CoAP. They need no training, only a rule:")
    _say(f"{in_words(rules)}.\n\n{'':<15}{'run hours':>9}{'washes':>8}{'a month costs':>15}")
    for title, is_site in ("a SIM for each", False), ("one site", True):
        outcome = Replay(rules, day, ReplayOptions(link="coap", site=is_site)).run()
        ran, month = outcome.totals()["running"], sum(outcome.month) * len(outcome.bills)
        _say(f"{title:<15}{ran['hours']:>9.1f}{ran['starts']:>8}{format_bytes(month):>15}")
    _say(f"{'truly':<15}{ran['true_hours']:>9.1f}{ran['true_starts']:>8}")


def _feed_laundry(site: Device, ended: threading.Event) -> None:
    day = simulate_washers(PUMPS, DAY_MINUTES, seed=5)
    for watts in cycle(day.values.reshape(PUMPS, -1).T.tolist()):
        for name, power in zip(day.sources, watts, strict=True):
            site.feed({"power": power}, name)
        if ended.wait(LIVE_MINUTE_S):
            return


def _stay(args: argparse.Namespace, broker: Broker) -> None:
    """The real central and agents, from no model to named states, until a signal ends it."""
    logging.getLogger("lociq").setLevel(logging.ERROR)  # the page shows the notices
    ended = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: ended.set())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        url, names = f"mqtt://{broker.host}:{broker.port}", [f"pump-{n + 1}" for n in range(PUMPS)]
        central.add_arguments(parser := argparse.ArgumentParser())
        flags = f"--broker {url} --budget 500MB/month --devices {PUMPS + 1} --db".split()
        parser.parse_args([*flags, str(folder / "demo.db")], namespace=args)
        live, address = stack.enter_context(central.assembled(args, broker, {}))
        states = live.central.plugin(States)
        assert address and states
        _run_beside(stack, live.run, live.stop)

        feeder = PumpFeeder(
            [stack.enter_context(Device(url, n, kind="pump", state_dir=folder / n)) for n in names]
        )
        _run_beside(stack, partial(feeder.run, ended), ended.set)
        live.call(lambda fleet, now: fleet.host.deploy("washer", _washer_rules(LIVE_MINUTE_S), now))
        site = Device(url, "laundry", kind="washer", site=True, state_dir=folder / "laundry")
        _run_beside(stack, partial(_feed_laundry, stack.enter_context(site), ended), ended.set)
        _say(
            f"\nThe laundry, and new pumps with no labels, are live at {address.url} until Ctrl-C."
        )
        if args.by_hand:
            _say("Find, name and roll out the pumps' states on the page, under States.")
        else:
            try:
                FirstDay(live, states, ended, _say).play(feeder)
            except LociqError as error:  # such as after an edit on the page
                _say(f"The demo goes no further by itself: {error}")
        ended.wait()


def _run_beside(stack: ExitStack, run: Callable[[], None], stop: Callable[[], None]) -> None:
    thread = threading.Thread(target=run)
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop)
