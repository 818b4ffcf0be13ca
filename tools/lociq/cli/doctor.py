"""`lociq doctor`: try what `lociq agent` would do with the same flags, and say what to mend."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from lociq.agent.settings import AgentSettings
from lociq.cli import agent
from lociq.cli.broker_options import link_address_from
from lociq.cli.flags import AddFlag, flags_of
from lociq.cli.input_options import input_from
from lociq.common.errors import LociqError
from lociq.common.files import default_state_folder
from lociq.deploy import checks, sandbox, systemd, units
from lociq.deploy.visit import Visit, stored_state
from lociq.parsing.selection import absent
from lociq.protocol.topics import Topics

_Found = TypeVar("_Found")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    agent.add_arguments(parser)
    add_wait_argument(flags_of(parser))


def add_wait_argument(add: AddFlag) -> None:
    add("--wait TIME", "for the central, and for a reading (default: 30s each)", default=30.0)


class _Findings:
    def __init__(self) -> None:
        self.faults = 0

    def check(
        self,
        name: str,
        attempt: Callable[[], _Found],
        tell: Callable[[_Found], str] = str,
        is_fault: bool = True,
    ) -> _Found | None:
        try:
            found = attempt()
        except (LociqError, OSError) as error:
            self.faults += is_fault
            print(f"{'MEND' if is_fault else 'note'}  {name:<9}{error}", flush=True)
            return None
        print(f"ok    {name:<9}{tell(found)}", flush=True)
        return found


def run(args: argparse.Namespace, for_service: bool = False) -> int:
    if systemd.is_active("lociq-agent"):
        raise LociqError(
            "the service holds the sensor and the device's id; run `systemctl stop lociq-agent`"
            " first, and start it again afterwards"
        )
    findings = _Findings()
    check = findings.check
    state_dir = args.state_dir or default_state_folder() / args.id
    backend = check("back end", partial(checks.backend_to_check, args.backend), lambda b: b.name)
    check("state", partial(checks.state_folder, state_dir))

    inputs = [argparse.Namespace(**vars(args) | {"input": [spec]}) for spec in args.input]
    columns: checks.ColumnsBySource = {}
    for each in inputs:
        found = check("input", partial(_read, each), checks.describe_columns)
        if found and os.geteuid() == 0 and not is_standard_input(each.input[0]):
            is_fault = for_service or Path(units.settings_folder("agent")).exists()
            check("service", partial(_read_as_service, each), is_fault=is_fault)
        for source, names in (found or {}).items():
            columns[source] = columns.get(source, ()) + names
    names = columns.get("", ())
    state = stored_state(state_dir)
    with ExitStack() as stack:

        def log_in() -> tuple[Visit, str]:
            visit = Visit(agent_settings(args), link_address_from(args), Topics(args.prefix), state)
            return visit, stack.enter_context(closing(visit)).log_in()

        if logged_in := check("broker", log_in, lambda found: found[1]):
            check("central", partial(logged_in[0].meet_central, names, args.wait))
    if (part := next(iter(state.models.parts), None)) and backend:
        check("model", partial(checks.model_runs, part, backend))
    if part and names:
        if absent(part.columns, names):  # some sensors tell each column in a message of its own
            with suppress(LociqError):
                names = tuple(dict.fromkeys(names + _read(args, part.columns)[""]))
        check("columns", partial(checks.columns_are_present, part, names))
    return 1 if findings.faults else 0


def is_standard_input(spec: str) -> bool:
    return re.fullmatch(r"([^=:/?]+=)?-", spec) is not None


def _read(args: argparse.Namespace, wanted: Sequence[str] = ()) -> checks.ColumnsBySource:
    return checks.input_columns(input_from(args), wanted, args.wait)


def _read_as_service(args: argparse.Namespace) -> str:
    with closing(input_from(args)) as readings:
        sandbox.as_service(partial(checks.input_columns, readings, (), args.wait))
    return "its user can read the input too"


def agent_settings(args: argparse.Namespace) -> AgentSettings:
    """Without --sleep, so that the doctor's one connection lasts."""
    is_site = False
    with suppress(LociqError), closing(input_from(args)) as readings:  # another check names it
        is_site = readings.is_site
    return replace(agent.agent_settings(args, is_site), sleeps=False)
