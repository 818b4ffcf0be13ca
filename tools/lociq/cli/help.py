"""Every command's parser: a short `--help` with an example, and hints for mistyped names."""

import argparse
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, NoReturn

from lociq.common.errors import LociqError

_LOGIN = "--username --password-file --ca-file --settings"
_TRACE = "--label --time --source --ignore --labels"
_AGENT = f"--source --map --kind --sleep --max-delay --decision-file {_LOGIN}"
_CENTRAL = f"--budget --device-cap --value --alerts --http --db --home-assistant {_LOGIN}"
USUAL_FLAGS = {
    "train": f"--discover --healthy --name --alarm --window {_TRACE}",
    "replay": f"--report --changes --json --link --tls --site --budget --device-cap {_TRACE}",
    "central": _CENTRAL,
    "agent": _AGENT,
    "doctor": f"{_AGENT} --wait",
    "install agent": f"--source --kind --sleep --max-delay --doctor --root {_LOGIN}",
    "install central": f"--budget --device-cap --alerts --http --db --root {_LOGIN}",
    "record": "--label --source --append --duration --map --where",
    "cascade plan": f"--method --effort --json {_TRACE}",
    "cascade run": f"--decisions --json --broker {_TRACE}",
}
"""What `--help` shows beside the required arguments. Any other command's shows all its flags."""

EXAMPLES = """\
demo --http 8080
record --input iio:bme280 -o room.csv --append --label empty --duration 30min
train january.csv -o office.model
replay office.model february.csv --link coap --report out.html
central rules.toml --broker mqtt://localhost --budget 50MB/month --http 8080
gateway --listen 0.0.0.0:5683 --broker mqtt://localhost --gateway-key gateway.key --device-list coap-devices.json
agent --id room-1 --input iio:bme280 --broker mqtt://localhost
secure /etc/lociq/fleet --host broker.example.org --join --device pi-1 --installers out
install agent --id room-1 --input iio:bme280 --broker mqtt://localhost
install central rules.toml --broker mqtt://localhost --http 8080
doctor --id room-1 --input iio:bme280 --broker mqtt://localhost
status --http 8080 --search offline
devices pump-7 --name 'Feed pump' --tag north
states list --http 8080
states rename 'state 1' pumping --http 8080
alerts test alerts.toml
alerts mute pump-7 --for 4h --http 8080
hours pump-7 --set running=1234 --serviced
export time-in-state --since 30d -o hours.csv
rollout better.model --percent 10
label pump-7 idle --last 10min --broker mqtt://localhost
cascade plan query.toml monday.csv -o plan.json
cascade run plan.json tuesday.csv --decisions verdicts.csv
"""  # noqa: E501


class CommandParser(argparse.ArgumentParser):
    """The parsers of its subcommands are of this class too."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        options["allow_abbrev"] = False
        super().__init__(**options)
        self.add_argument("--help-all", action="help", help="show every flag")
        self._shows_all = False

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """A mistyped flag is named first: argparse would only miss the one that was meant."""
        words = list(args or ())
        self._shows_all = "--help-all" in words
        own = takewhile(lambda word: word != "--", words)
        if any(action.nargs in (argparse.PARSER, argparse.REMAINDER) for action in self._actions):
            own = takewhile(lambda word: word.startswith("-"), own)
        flags = list(self._option_string_actions)
        for flag in (word.partition("=")[0] for word in own):
            is_flag = flag[:1] == "-" and flag.lstrip("-")[:1].isalpha() and " " not in flag
            if is_flag and flag not in flags and flag[:2] not in flags:
                self.error(f"unrecognized arguments: {flag}{_nearest(flag, flags)}")
        return super().parse_known_args(words, namespace)

    def format_help(self) -> str:
        command = self.prog.partition(" ")[2]
        if command in USUAL_FLAGS and not self._shows_all:
            usual = {"--help", "--help-all", *USUAL_FLAGS[command].split()}
            for action in self._actions:
                flags = set(action.option_strings)
                if flags and not (action.required or flags & usual):
                    action.help = argparse.SUPPRESS
        examples = "".join(f"  lociq {example}\n" for example in _examples_of(command))
        return f"{super().format_help()}\nexample:\n{examples}"

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")

    def _get_value(self, action: argparse.Action, text: str) -> Any:
        try:
            return super()._get_value(action, text)
        except LociqError as error:
            raise argparse.ArgumentError(action, str(error)) from None

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        choices = [str(choice) for choice in action.choices or ()]
        if str(value) not in choices and (hint := _nearest(str(value), choices)):
            raise argparse.ArgumentError(action, f"invalid choice: {value!r}{hint}")
        super()._check_value(action, value)


def _examples_of(command: str) -> list[str]:
    """Its own, or else those of the command that it belongs to."""
    if not command:
        return EXAMPLES.splitlines()[:1]
    own = [line for line in EXAMPLES.splitlines() if f"{line} ".startswith(f"{command} ")]
    return own or _examples_of(command.rpartition(" ")[0])


def _nearest(word: str, names: Sequence[str]) -> str:
    by_stem = {name.lstrip("-"): name for name in names}
    stem = word.lstrip("-").lower()
    near = get_close_matches(stem, by_stem, n=1) or [s for s in by_stem if s.startswith(stem)]
    return f" (did you mean {by_stem[near[0]]}?)" if near and stem else ""
