"""`--alerts FILE.toml`"""

import argparse
from pathlib import Path

from lociq.common.errors import LociqError
from lociq.plugins.alerts.rules import AlertRule, parse_rules
from lociq.service.alerts.receivers import AlertReceiver, open_receivers

MAX_FILE_BYTES = 1 << 20


def add_alert_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("alerts").add_argument(
        "--alerts", type=Path, metavar="FILE.toml", help="rules, and whom they notify"
    )


def read_alerts(path: Path | None) -> tuple[list[AlertRule], list[AlertReceiver]]:
    if path is None:
        return [], []
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(content) > MAX_FILE_BYTES:
            raise LociqError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        rules = parse_rules(content.decode("utf-8-sig"))
        return rules, open_receivers(rules)
    except UnicodeDecodeError:
        raise LociqError(f"{path}: TOML has to be UTF-8; save it as that") from None
    except LociqError as error:
        raise LociqError(f"{path}: {error}") from None
