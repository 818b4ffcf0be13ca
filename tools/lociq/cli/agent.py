"""`lociq agent`"""

import argparse
import logging
import signal
import sys
import threading
from concurrent.futures import Future
from dataclasses import replace

from lociq.agent.decision_file import DecisionFile
from lociq.agent.folder import StateFolder
from lociq.agent.inputs.base import Input
from lociq.agent.live import LiveAgent
from lociq.agent.settings import AgentSettings
from lociq.cli.broker_options import add_broker_arguments, link_address_from
from lociq.cli.device_options import add_device_arguments
from lociq.cli.flags import flags_of
from lociq.cli.input_options import add_input_arguments, input_from
from lociq.common.files import default_state_folder
from lociq.inference.backend import NAMES
from lociq.inference.compiled import agent_backend
from lociq.protocol.topics import Topics

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("--id ID", "each character costs a byte in every message", required=True)
    add_input_arguments(parser)
    add("--group GROUP", "the group that this device helps to classify", default="")
    add("--role ROLE", "its role there, as named in `train --device`", default="")
    add(
        "--kind KIND",
        "which of the central's models is this device's (default: by its columns)",
        default="",
    )
    add(
        "--stale-after TIME",
        "silence of the sensor that makes the device stale (default: 10 readings, or 1min)",
    )
    add(
        "--state-dir FOLDER",
        "for the cached model and the spool (default: ~/.local/state/lociq/ID)",
    )
    add(
        "--decision-file FILE",
        "keep the device's own decision here, as JSON; - prints a line for each",
    )
    add_device_arguments(parser, (*NAMES, "compiled"))
    add_broker_arguments(parser)


def agent_settings(args: argparse.Namespace, is_site: bool) -> AgentSettings:
    return AgentSettings(
        id=args.id,
        group=args.group,
        role=args.role,
        heartbeat_s=args.heartbeat,
        keepalive_s=args.keepalive,
        stale_after_s=args.stale_after,
        sleeps=args.sleep,
        kind=args.kind,
        site=is_site,
        max_delay_s=args.max_delay,
    )


def run(args: argparse.Namespace) -> None:
    broker, source = link_address_from(args), input_from(args)
    settings = agent_settings(args, source.is_site)
    folder = StateFolder(args.state_dir or default_state_folder() / args.id)
    for unused in ("cffi", "scipy", "yaml"):  # Numba loads them where they exist, for 15 MB
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
    backend = agent_backend(args.backend)
    source.options = replace(source.options, backend=backend)
    show = DecisionFile(args.decision_file).show
    live = LiveAgent(settings, broker, Topics(args.prefix), folder, backend, show, source.rates)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: live.stop())
    log.info("%s reads %s on %s, for %s", args.id, source.name, backend.name, broker)
    reader: Future[None] = Future()
    threading.Thread(target=_read, args=(source, live, reader), daemon=True).start()
    try:
        live.run()
    finally:
        source.close()
    if reader.done():
        reader.result()


def _read(source: Input, live: LiveAgent, outcome: "Future[None]") -> None:
    try:
        for block in source.blocks():
            live.offer(block, source.patient)
    except Exception as error:
        outcome.set_exception(error)
        live.stop()
    else:
        live.finish()
