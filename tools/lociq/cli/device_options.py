"""The flags that set what an idle device costs, for `agent` and for `replay`."""

import argparse
from collections.abc import Sequence

from lociq.cli.flags import flags_of
from lociq.cli.values import whole_seconds
from lociq.inference.backend import NAMES
from lociq.protocol.frames import DEFAULT_HEARTBEAT_S, DEFAULT_KEEPALIVE_S


def add_device_arguments(parser: argparse.ArgumentParser, backends: Sequence[str] = NAMES) -> None:
    add = flags_of(parser, "device")
    add("--backend", "the kernels; all give the same packets", choices=backends, default="auto")
    add(
        "--heartbeat TIME",
        "the longest that a lost packet can go unseen (default: 1h)",
        type=whole_seconds,
        default=DEFAULT_HEARTBEAT_S,
    )
    add(
        "--keepalive TIME",
        "MQTT's keepalive, shortened by itself if idle links are dropped (default: 20min)",
        type=whole_seconds,
        default=DEFAULT_KEEPALIVE_S,
    )
    add(
        "--max-delay TIME",
        "let changes that are no alarms wait so long to share a packet (default: not at all)",
        default=0.0,
    )
    add("--sleep", "stay disconnected between packets")
