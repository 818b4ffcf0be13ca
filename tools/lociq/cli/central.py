"""`lociq central`"""

import argparse
import gc
import logging
import math
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lociq.budget.feasibility import refuse_hopeless_budgets
from lociq.cli import plugins
from lociq.cli.broker_options import add_broker_arguments, broker_from
from lociq.cli.central_options import add_central_arguments, models_from, settings_from
from lociq.cli.flags import flags_of
from lociq.cli.http_options import add_server_arguments, server_token_from
from lociq.cli.store_options import add_db_argument, default_path
from lociq.cli.values import whole_number
from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.fleet.members import MAX_DEVICES
from lociq.fleet.settings import DEFAULT_RETENTION_S, CentralSettings
from lociq.model.model import Model
from lociq.protocol.topics import SHARES
from lociq.service.alerts.receivers import read_alerts
from lociq.service.alerts.service import AlertService
from lociq.service.live import LiveCentral
from lociq.service.pacing import known_limit
from lociq.service.web.address import Address
from lociq.store.history import Store
from lociq.store.plans import models_after_launch
from lociq.transport.mqtt.broker import Broker

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_central_arguments(parser, live=True)
    add = flags_of(parser, "service")
    add(
        "--devices N",
        "the size of the fleet, so that a budget can be checked before the devices join",
        type=whole_number(1, SHARES * MAX_DEVICES),
    )
    add_db_argument(add, "a file for this broker and prefix in ~/.local/state/lociq")
    add("--retention TIME", "how long history is kept (default: 90d)", default=DEFAULT_RETENTION_S)
    add(
        "--shares FIRST-LAST",
        f"serve these shares of the fleet, beside other centrals (default: 0-{SHARES - 1})",
        type=_shares,
        default=tuple(range(SHARES)),
    )
    add("--alerts FILE.toml", "rules, and whom they notify")
    add("--home-assistant", "announce each device by MQTT discovery")
    add(
        "--binary-sensor STATE...",
        "give Home Assistant a binary sensor that is on in this state",
    )
    add(
        "--publish-rate N",
        "the most messages a second that the broker takes (default: found out)",
        type=whole_number(1, 10_000_000),
    )
    add_broker_arguments(parser)
    add_server_arguments(parser)


def check(args: argparse.Namespace) -> None:
    """Refuse all that `run` would, short of opening the store and the network."""
    launched = models_from(args)
    broker_from(args).tls_context()
    read_alerts(args.alerts)
    _settings(args, launched)
    plugins.build(args, launched, live=True)
    if args.http:
        server_token_from(args)


def run(args: argparse.Namespace) -> None:
    launched = models_from(args)
    with assembled(args, broker_from(args), launched) as (live, _):
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: live.stop())
        tune_for_latency()
        live.run(launched)


@contextmanager
def assembled(
    args: argparse.Namespace, broker: Broker, launched: dict[str, Model]
) -> Iterator[tuple[LiveCentral, Address | None]]:
    """A central that is ready to run, and the address at which it serves `--http`."""
    token = server_token_from(args) if args.http else ""
    settings, (rules, receivers) = _settings(args, launched), read_alerts(args.alerts)
    place = str(default_path(broker, args.prefix)) if args.db is None else args.db
    with Store.open(place) as store, ExitStack() as stack:
        with store.database.reading() as connection:
            models = models_after_launch(connection, launched)
        central = Central(models, settings, time.time(), plugins.build(args, models, live=True))
        rate = args.publish_rate or known_limit(broker)
        live = LiveCentral(central, broker, store, rate, args.binary_sensor)
        alerts, address = AlertService(live, store, rules, receivers, args.alerts), None
        if args.http:
            # FastAPI takes a while to import, which a central without --http is spared.
            from lociq.service.web.app import create_app
            from lociq.service.web.listener import listening
            from lociq.service.web.view import FleetView

            app = create_app(FleetView(live, store, alerts), token, args.device_metrics)
            address = stack.enter_context(listening(app, args.http))
        log.info("history is kept in %s", store.database.name)
        yield live, address


def _settings(args: argparse.Namespace, models: dict[str, Model]) -> CentralSettings:
    settings = replace(settings_from(args), devices=args.devices)
    parts = (role.part for model in models.values() for role in model.roles)
    refuse_hopeless_budgets(settings, max((len(part.blob) for part in parts), default=0))
    return replace(
        settings,
        devices=args.devices and math.ceil(args.devices * len(args.shares) / SHARES),
        shares=args.shares,
        retention_s=args.retention,
        home_assistant=args.home_assistant or bool(args.binary_sensor),
        background_jobs=True,
        has_store=True,
    )


def tune_for_latency() -> None:
    # A full collection stalls every frame, and the rows of each batch would bring one on. Young
    # ones stay frequent, and so short.
    gc.freeze()
    gc.set_threshold(3000, 1000, 10)
    # After each system call the loop waits this long for a thread that is training or saving.
    sys.setswitchinterval(0.002)


def _shares(text: str) -> tuple[int, ...]:
    match = re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", text)
    shares = tuple(range(int(match[1]), int(match[2] or match[1]) + 1)) if match else ()
    if not shares or shares[-1] >= SHARES:
        raise LociqError(f"{text!r} is no run of shares in 0-{SHARES - 1}, like 0-7")
    return shares
