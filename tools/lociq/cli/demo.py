"""`lociq demo`"""

import argparse
import logging
import signal
import threading
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from lociq.agent import Device
from lociq.budget.limit import Budget, format_bytes
from lociq.cli.http_options import add_http_arguments, serving
from lociq.fleet.central import Central
from lociq.fleet.settings import CentralSettings
from lociq.model.model import Model
from lociq.model.train import train
from lociq.protocol.terms import Policy
from lociq.service.live import LiveCentral
from lociq.sim.brokered import BrokerNetwork
from lociq.sim.embedded import embedded_broker
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.pumps import FEATURES, TYPICAL, simulate_pumps
from lociq.sim.replay import Replay
from lociq.store.history import Store
from lociq.transport.mqtt.broker import Broker

PUMPS = 8
HOUR_ROWS = 3600
LIVE_DWELL_ROWS = 40
LIVE_BUDGET = Budget.parse("100MB/month")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_http_arguments(parser)


def run(args: argparse.Namespace) -> None:
    _say(
        f"The sensors are simulated: {PUMPS} pumps, each with {len(FEATURES)} noisy values a "
        f"second and {len(TYPICAL)} states."
    )
    _say("Training on other pumps' labelled readings ...")
    model = train(simulate_pumps(4, 1500, seed=1, dwell_rows=60))
    with embedded_broker() as broker:
        _say(f"Playing an hour through {PUMPS} agents and a central, over MQTT at {broker} ...")
        _compare(model, broker)
        if args.http:
            _stay(args, model, broker)
        else:
            _say("\nTo watch the fleet live in a browser: lociq demo --http 8080")


def _compare(model: Model, broker: Broker) -> None:
    hour, options = simulate_pumps(PUMPS, HOUR_ROWS, seed=2), ReplayOptions()
    with BrokerNetwork(broker, options.central.topics) as network:
        ours = Replay(model, hour, options, network=network).run()
    raw = Replay(model, hour, ReplayOptions(CentralSettings(Policy.RAW))).run()

    _say(f"\n{'at the end':<12}{'truly':<15}{'the central says':<19}confidence")
    for name, rows in zip(hour.sources, hour.rows_by_source(), strict=True):
        truth, state = (model.classes[states[rows[-1]]] for states in (ours.truth, ours.states))
        _say(f"{name:<12}{truth:<15}{state:<19}{ours.confidences[rows[-1]]:.2f}")
    _say(f"\n{'':<15}{'accuracy':>8}{'messages':>10}{'data':>10}{'upkeep':>10}")
    _say(_bill("every reading", raw))
    _say(_bill("lociq", ours))
    totals = [outcome.bill.data_bytes + outcome.bill.upkeep_bytes for outcome in (raw, ours)]
    _say(f"\nWith upkeep, lociq sent 1/{totals[0] / totals[1]:.0f} of the bytes.")


def _bill(name: str, outcome: Outcome) -> str:
    bill = outcome.bill
    data, upkeep = format_bytes(bill.data_bytes), format_bytes(bill.upkeep_bytes)
    return f"{name:<15}{outcome.accuracy:>8.3f}{bill.messages:>10,}{data:>10}{upkeep:>10}"


def _stay(args: argparse.Namespace, model: Model, broker: Broker) -> None:
    """The real central and agents, at the pumps' own pace, until a signal ends it."""
    logging.getLogger("lociq").setLevel(logging.WARNING)
    ended = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: ended.set())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        store = stack.enter_context(Store.open(str(folder / "demo.db")))
        central = Central(model, CentralSettings(budget=LIVE_BUDGET, devices=PUMPS), time.time())
        live = LiveCentral(central, broker, store)
        address = stack.enter_context(serving(args, live, store))
        assert address
        thread = threading.Thread(target=live.run, name="central")
        thread.start()
        stack.callback(thread.join)
        stack.callback(live.stop)

        pumps = simulate_pumps(PUMPS, HOUR_ROWS, seed=3, dwell_rows=LIVE_DWELL_ROWS)
        url = f"mqtt://{broker.host}:{broker.port}"
        devices = [
            stack.enter_context(Device(url, name, state_dir=folder / name))
            for name in pumps.sources
        ]
        _say(f"\nThe simulated fleet is live at {address.url} until you press Ctrl-C.")
        for readings in cycle(pumps.values.reshape(PUMPS, HOUR_ROWS, -1).swapaxes(0, 1)):
            for device, reading in zip(devices, readings, strict=True):
                device.feed(dict(zip(FEATURES, reading.tolist(), strict=True)))
            if ended.wait(model.period_s):
                break


def _say(text: str) -> None:
    print(text, flush=True)
