"""Receivers, through Apprise. Their URLs hold secrets, so they go by a scheme and a number."""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import copy
from pathlib import Path
from typing import Any

from lociq.common.errors import LociqError
from lociq.plugins.alerts.messages import AlertEvent, AlertMessage
from lociq.plugins.alerts.rules import AlertRule, parse_rules
from lociq.service.worker import Worker

MAX_RECEIVERS = 64
MAX_FILE_BYTES = 1 << 20
FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 60.0
_UNREACHED = "it cannot be reached, or does not answer"
_NOTIFY_TYPES = {AlertEvent.RAISED: "failure", AlertEvent.RESOLVED: "success"}

log = logging.getLogger(__name__)


class AlertReceiver:
    """One target of a URL. Were they tried together, one that fails would give the rest repeats."""

    def __init__(self, url: str, name: str, service: Any) -> None:
        import apprise

        self.url, self.name = url, name
        self.key = receiver_key(service.url())
        self.is_several = len(service) > 1
        """Its targets could not be parted, so a failure does not say who has the message."""
        self._apprise = apprise.Apprise(service, asset=service.asset)

    def send(self, title: str, text: str, notify_type: str = "info") -> str:
        """Blocks. Returns why it failed, or nothing."""
        with self._apprise.notify(text, title, notify_type, body_format="text") as result:
            if result:
                return ""
            logged = " ".join(entry.message for entry in result.logs())
        if status := re.search(r"error=(\d{3})\b", logged):
            return f"it answered with the HTTP status {status[1]}"
        unreached = re.search(r"(?i)connection error|timed out", logged)
        return _UNREACHED if unreached else "it refused"


def receiver_key(url: str) -> str:
    """Stands for the URL in the database."""
    return hashlib.sha256(url.encode()).hexdigest()[:12]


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


def open_receivers(rules: Sequence[AlertRule]) -> list[AlertReceiver]:
    """Those of each distinct URL, numbered in the order of the file."""
    by_url: dict[str, list[AlertReceiver]] = {}
    for number, rule in enumerate(rules, 1):
        for place, url in enumerate(rule.notify, 1):
            if url in by_url:
                continue
            if len(by_url) == MAX_RECEIVERS:
                raise LociqError(f"it has more than {MAX_RECEIVERS} receivers")
            if not (targets := _targets(url)):
                raise LociqError(
                    f"rule {number}, URL {place} of `notify`: Apprise does not take it; see its "
                    "documentation for the URL's form"
                )
            name = f"receiver {len(by_url) + 1} ({url.partition(':')[0].lower()[:12]})"
            by_url[url] = [
                AlertReceiver(url, f"{name}, target {n}" if len(targets) > 1 else name, service)
                for n, service in enumerate(targets, 1)
            ]
    return [receiver for receivers in by_url.values() for receiver in receivers]


def _targets(url: str) -> list[Any]:
    """A service for each. Apprise keeps them in a list, whose name differs by service."""
    import apprise  # it takes a second, which a central without receivers is spared

    # Both quote URLs in their logs, and hide only what they recognise as a secret.
    for library in ("apprise", "urllib3"):
        logging.getLogger(library).propagate = False
    # Without images, no message makes its reader fetch one from Apprise's site.
    asset = apprise.AppriseAsset(
        app_id="lociq", app_desc="lociq", app_url="", image_url_mask="", image_url_logo=""
    )
    if (service := apprise.Apprise.instantiate(url, asset=asset)) is None:
        return []
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        # A message that a service refuses for its length would hold up all after it.
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    for name, targets in vars(service).items():
        if isinstance(targets, list) and 1 < len(targets) == len(service) <= MAX_RECEIVERS:
            parts = [copy(service) for _ in targets]
            for part, target in zip(parts, targets, strict=True):
                setattr(part, name, [target])
            if len(parts[0]) == 1:
                return parts
    return [service]


class DeliveryThread(Worker):
    """Sends one message at a time to one receiver, so that a slow one holds up nothing else."""

    def __init__(self, receiver: AlertReceiver, wake: Callable[[], None]) -> None:
        super().__init__("alerts", wake)
        self.receiver = receiver
        self.fault = ""
        self._under_way: tuple[AlertMessage, Future[str]] | None = None
        self._retry_at, self._retry_s = 0.0, FIRST_RETRY_S

    def is_free(self, now: float) -> bool:
        return self._under_way is None and now >= self._retry_at

    def send(self, message: AlertMessage) -> None:
        words = message.title, message.text, _NOTIFY_TYPES.get(AlertEvent(message.event), "warning")
        self._under_way = message, self.submit(lambda: self.receiver.send(*words))

    def collect(self, now: float) -> AlertMessage | None:
        """The message that has been delivered since the last call, or must not be tried again."""
        if not (self._under_way and self._under_way[1].done()):
            return None
        (message, outcome), self._under_way = self._under_way, None
        error = outcome.exception()  # its text may quote the URL
        fault = f"Apprise raised {type(error).__name__}" if error else outcome.result()
        if fault and not self.fault:
            log.warning("alerts wait for %s: %s; will keep trying", self.receiver.name, fault)
        elif self.fault and not fault:
            log.info("%s takes alerts again", self.receiver.name)
        self.fault = fault
        if not fault:
            self._retry_s = FIRST_RETRY_S
            return message
        if self.receiver.is_several and fault != _UNREACHED:
            return message
        self._retry_at = now + self._retry_s
        self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
        return None
