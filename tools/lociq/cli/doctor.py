"""`lociq doctor`: try what `lociq agent` would do with the same flags, and say what to mend."""

import argparse
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

from lociq.agent.folder import StateFolder, default_state_folder
from lociq.agent.settings import AgentSettings
from lociq.cli import agent
from lociq.cli.broker_options import broker_from
from lociq.cli.values import duration
from lociq.common.errors import LociqError
from lociq.deploy import checks
from lociq.inference.backend import load_backend
from lociq.protocol.part import DevicePart
from lociq.protocol.topics import Topics

_Found = TypeVar("_Found")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    agent.add_arguments(parser)
    parser.add_argument(
        "--wait",
        type=duration,
        default=30.0,
        metavar="TIME",
        help="how long to wait for the central, and for a reading (default: 30s each)",
    )


class _Findings:
    def __init__(self) -> None:
        self.faults = 0

    def check(
        self, name: str, attempt: Callable[[], _Found], tell: Callable[[_Found], str] = str
    ) -> _Found | None:
        try:
            found = attempt()
        except (LociqError, OSError) as error:
            self.faults += 1
            print(f"MEND  {name:<9}{error}", flush=True)
            return None
        print(f"ok    {name:<9}{tell(found)}", flush=True)
        return found


def run(args: argparse.Namespace) -> int:
    if _service_runs():
        raise LociqError(
            "the service holds the sensor and the device's id; run `systemctl stop lociq-agent`"
            " first, and start it again afterwards"
        )
    findings = _Findings()
    check = findings.check
    state_dir = args.state_dir or default_state_folder() / args.id
    backend = check("back end", partial(load_backend, args.backend), lambda found: found.name)
    check("state", partial(checks.state_folder, state_dir))
    part = _ask_central(args, findings)
    if not part and (shelf := StateFolder(state_dir).load_shelf()).frames:
        part = shelf.take(shelf.frames[0])
    read = partial(checks.input_names, args.input, part.columns if part else (), args.wait)
    names = check("input", read, lambda found: ", ".join(found[:12]) + " …" * (len(found) > 12))
    if part and backend:
        check("model", partial(checks.model_runs, part, backend))
    if part and names:
        check("columns", partial(checks.columns_are_present, part, names))
    return 1 if findings.faults else 0


def _ask_central(args: argparse.Namespace, findings: _Findings) -> DevicePart | None:
    with ExitStack() as stack:

        def log_in() -> tuple[checks.Visit, str]:
            broker = broker_from(args)
            settings = AgentSettings(args.id, args.group, args.role, tls=broker.tls)
            visit = checks.Visit(settings, broker, Topics(args.prefix))
            return visit, stack.enter_context(closing(visit)).log_in()

        if logged_in := findings.check("broker", log_in, lambda found: found[1]):
            fetch = partial(logged_in[0].fetch_model, args.wait)
            return findings.check("central", fetch, lambda part: "it answers, and sent the model")
    return None


def _service_runs() -> bool:
    command = ["systemctl", "is-active", "lociq-agent"]
    return (
        bool(shutil.which(command[0]))
        and not subprocess.run(command, capture_output=True).returncode
    )
