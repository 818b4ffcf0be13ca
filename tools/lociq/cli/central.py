"""`lociq central`"""

import argparse
import gc
import logging
import math
import re
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from lociq.budget.feasibility import refuse_hopeless_budgets
from lociq.cli import plugins
from lociq.cli.broker_options import add_broker_arguments, broker_from
from lociq.cli.central_options import add_central_arguments, models_from, settings_from
from lociq.cli.http_options import add_http_arguments, serving
from lociq.cli.store_options import add_db_argument, default_path
from lociq.cli.values import duration, whole_number
from lociq.fleet.central import Central
from lociq.fleet.members import MAX_DEVICES
from lociq.fleet.settings import DEFAULT_RETENTION_S, CentralSettings
from lociq.model.model import Model
from lociq.protocol.topics import SHARES
from lociq.service.alerts.receivers import read_alerts
from lociq.service.alerts.service import AlertService
from lociq.service.live import LiveCentral
from lociq.service.pacing import known_limit
from lociq.store.history import Store
from lociq.store.plans import models_after_launch

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_central_arguments(parser, live=True)
    group = parser.add_argument_group("service")
    group.add_argument(
        "--devices",
        type=whole_number(1, SHARES * MAX_DEVICES),
        metavar="N",
        help="the size of the fleet, so that a budget can be checked before the devices join",
    )
    add_db_argument(group, "a file for this broker and prefix in ~/.local/state/lociq")
    group.add_argument(
        "--retention",
        type=duration,
        default=DEFAULT_RETENTION_S,
        metavar="TIME",
        help="how long history is kept (default: 90d)",
    )
    group.add_argument(
        "--shares",
        type=_shares,
        default=tuple(range(SHARES)),
        metavar="FIRST-LAST",
        help=f"serve these shares of the fleet, beside other centrals (default: 0-{SHARES - 1})",
    )
    group.add_argument(
        "--alerts", type=Path, metavar="FILE.toml", help="rules, and whom they notify"
    )
    group.add_argument(
        "--home-assistant", action="store_true", help="announce each device by MQTT discovery"
    )
    group.add_argument(
        "--binary-sensor",
        action="append",
        default=[],
        metavar="STATE",
        help="give Home Assistant a binary sensor that is on in this state; repeatable",
    )
    group.add_argument(
        "--publish-rate",
        type=whole_number(1, 10_000_000),
        metavar="N",
        help="the most messages a second that the broker takes (default: found out)",
    )
    add_broker_arguments(parser)
    add_http_arguments(parser)


def check(args: argparse.Namespace) -> None:
    """Refuse all that `run` would, short of opening the store and the network."""
    launched = models_from(args)
    broker_from(args)
    read_alerts(args.alerts)
    _settings(args, launched)
    plugins.build(args, launched, live=True)


def run(args: argparse.Namespace) -> None:
    launched, broker = models_from(args), broker_from(args)
    settings, (rules, receivers) = _settings(args, launched), read_alerts(args.alerts)
    place = str(default_path(broker, args.prefix)) if args.db is None else args.db
    with Store.open(place) as store:
        with store.database.reading() as connection:
            models = models_after_launch(connection, launched)
        central = Central(models, settings, time.time(), plugins.build(args, models, live=True))
        rate = args.publish_rate or known_limit(broker)
        live = LiveCentral(central, broker, store, rate, args.binary_sensor)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: live.stop())
        with serving(args, live, store, AlertService(live, store, rules, receivers, args.alerts)):
            log.info("history is kept in %s", store.database.name)
            tune_for_latency()
            live.run(launched)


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
        raise argparse.ArgumentTypeError(
            f"{text!r} is no run of shares in 0-{SHARES - 1}, like 0-7"
        )
    return shares
