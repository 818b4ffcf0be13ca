"""The flags that set what an idle device costs, for `agent` and for `replay`."""

import argparse
from collections.abc import Sequence

from lociq.cli.values import duration, whole_seconds
from lociq.inference.backend import NAMES
from lociq.protocol.frames import DEFAULT_HEARTBEAT_S, DEFAULT_KEEPALIVE_S


def add_device_arguments(parser: argparse.ArgumentParser, backends: Sequence[str] = NAMES) -> None:
    group = parser.add_argument_group("device")
    group.add_argument(
        "--backend", choices=backends, default="auto", help="the kernels; all give the same packets"
    )
    group.add_argument(
        "--heartbeat",
        type=whole_seconds,
        default=DEFAULT_HEARTBEAT_S,
        metavar="TIME",
        help="the longest that a lost packet can go unseen (default: 1h)",
    )
    group.add_argument(
        "--keepalive",
        type=whole_seconds,
        default=DEFAULT_KEEPALIVE_S,
        metavar="TIME",
        help="MQTT's keepalive, shortened by itself if idle links are dropped (default: 20min)",
    )
    group.add_argument(
        "--max-delay",
        type=duration,
        default=0.0,
        metavar="TIME",
        help="let changes that are no alarms wait so long to share a packet (default: not at all)",
    )
    group.add_argument("--sleep", action="store_true", help="stay disconnected between packets")
