"""The `lociq` command. A subcommand's module is imported only when that subcommand runs.

Each such module has `add_arguments(parser)` and `run(args)`, which may return an exit status.
"""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from lociq.cli.help import CommandParser
from lociq.common.errors import LociqError
from lociq.common.extras import remedy_for

COMMANDS = {
    "demo": "run a simulated fleet from end to end",
    "record": "save a live input as a trace",
    "train": "fit a model to traces, with or without labels",
    "replay": "play traces through simulated devices, and count accuracy and bytes",
    "central": "run the central",
    "gateway": "bridge CoAP devices to the broker",
    "agent": "run a device's agent",
    "secure": "write a mosquitto configuration, with credentials for each device",
    "install": "set up the agent, the central or the gateway as a service",
    "doctor": "check a device's input, broker, credentials, model and back end",
    "status": "show the fleet and its spending",
    "devices": "name, tag and retire devices",
    "states": "find, name and roll out a fleet's states",
    "alerts": "test receivers, list or acknowledge alerts, or mute a device",
    "hours": "show run hours and starts, set an hour meter, or note a service",
    "export": "write the fleet's history as CSV",
    "rollout": "send a new model to the fleet, or take one back",
    "label": "tell the central what a device's state really was",
    "cascade": "plan and run chains of ONNX classifiers",
}
_WITH_SETTINGS = ("agent", "central", "doctor", "gateway", "label")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal must show any label
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="lociq: %(message)s")
    logging.getLogger("lociq").setLevel(logging.INFO)
    try:
        with _importing() if argv is None else nullcontext():
            args = _parser(words).parse_args(words)
        return int(args.run(args) or 0)
    except LociqError as error:
        return _fail(str(error))
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ModuleNotFoundError as error:
        return _fail(
            f"this command needs {error.name}, which a device's install leaves out; "
            + remedy_for("central")
        )
    except MemoryError:
        return _fail("ran out of memory; use a shorter trace, or fewer columns")
    except KeyboardInterrupt:
        return 130


@contextmanager
def _importing() -> Iterator[None]:
    """Modules are never garbage, so no collection need look at them, now or at the exit."""
    gc.disable()
    atexit.register(gc.freeze)
    yield
    gc.freeze()
    gc.enable()


def _parser(words: list[str]) -> argparse.ArgumentParser:
    parser = CommandParser(
        prog="lociq",
        description="Know the state of every machine in a fleet, and how long it ran, within a "
        "data budget.",
    )
    # Reading the package's metadata takes memory that an agent would keep for good.
    version = import_module("importlib.metadata").version("lociq") if "--version" in words else ""
    parser.add_argument("--version", action="version", version=f"lociq {version}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if [name] == words[:1]:
            module = import_module(f"lociq.cli.{name}")
            module.add_arguments(subparser)
            if name in _WITH_SETTINGS:
                import_module("lociq.cli.settings").apply(subparser, words[1:])
            subparser.set_defaults(run=module.run)
    return parser


def _fail(message: str) -> int:
    print("lociq:", " ".join(message.splitlines()), file=sys.stderr)
    return 1
