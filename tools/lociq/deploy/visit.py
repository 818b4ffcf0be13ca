"""The doctor's short connection as the device itself. It sends no reading and writes no file."""

import math
import random
import re
import time
from collections.abc import Callable
from pathlib import Path

from lociq.agent.driver import AgentDriver
from lociq.agent.folder import StateFolder
from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.agent.state import AgentState
from lociq.agent.storage import AgentStorage
from lociq.common.errors import LociqError
from lociq.deploy.checks import quiet_log
from lociq.inference.backend import load_backend
from lociq.protocol.frames import BOOT_IDS
from lociq.protocol.topics import Topics
from lociq.transport.connect import LinkAddress, open_link
from lociq.transport.mqtt.broker import Broker

_NETWORK_REMEDIES = {
    "service not known|name resolution|No address": "check the host's name, and this device's DNS",
    "timed out|unreachable|No route": "check this device's network, and the server's firewall",
}
_BROKER_REMEDIES = {
    "mismatch": "use a name that `lociq secure --host` was given",
    "not yet valid|has expired": "set this device's clock, or renew the broker's certificate",
    "CERTIFICATE_VERIFY_FAILED": "--ca-file must be this fleet's ca.crt",
    "Not authorized|Bad user": "check --username and --password-file, and reload mosquitto",
    "Connection refused": "start mosquitto, and check the port",
    "subscription": "this account may not use that --id or --prefix",
    "WebSocket": "check ws:// against mqtt://, and the URL's path",
    **_NETWORK_REMEDIES,
    "": "check mqtt:// against mqtts://, and whether the broker wants a --cert-file",
}
_GATEWAY_REMEDIES = {
    "Connection refused": "start `lociq gateway`, and check the port",
    "does not know": "the key is revoked, or the gateway reads another --device-list",
    "key is not": "--key-file must come from this fleet's `lociq secure`",
    **_NETWORK_REMEDIES,
    "": "see the gateway's log",
}


class _StoredModels(StateFolder):
    """The device's folder with nothing but its models, which spare a download."""

    def read(self, name: str) -> bytes | None:
        return super().read(name) if "model" in name else None

    def write(self, name: str, content: bytes) -> None:
        """The agent's own files stay as they are."""


def stored_state(folder: Path) -> AgentState:
    with quiet_log():
        return AgentStorage(_StoredModels(folder), "", time.monotonic()).state


class Visit:
    def __init__(
        self, settings: AgentSettings, address: LinkAddress, topics: Topics, state: AgentState
    ) -> None:
        self._address = address
        self._link = link = open_link(
            address, topics, settings.id, settings.group, keepalive_s=settings.keepalive_s
        )
        boot, backend = random.SystemRandom().randrange(1, BOOT_IDS), load_backend("numpy")
        now = time.monotonic()
        self._agent = Agent(settings, link.costs, backend, boot, now, state, lambda: "not needed")
        self._driver = AgentDriver(self._agent, link)

    def log_in(self) -> str:
        link, address = self._link, self._address
        self._serve_until(lambda: link.connected or link.fault, math.inf)  # each attempt ends
        if not link.connected:
            fault = link.fault
            remedies = _BROKER_REMEDIES if isinstance(address, Broker) else _GATEWAY_REMEDIES
            remedy = next(text for sign, text in remedies.items() if re.search(sign, fault))
            raise LociqError(f"{address}: {fault}; {remedy}")
        clear = ", without TLS" if isinstance(address, Broker) and not address.tls else ""
        seconds = link.costs.round_trip_s
        slow = f", with a round trip of {seconds} s" if seconds else ""
        return f"logged in at {address}{clear}{slow}"

    def meet_central(self, columns: tuple[str, ...], wait_s: float) -> str:
        """An answer proves the prefix, the ACL in both directions, and that a central runs."""
        agent, link, models = self._agent, self._link, self._agent.state.models
        if columns and not agent.settings.site:
            agent.see_columns(columns, time.monotonic())

        def settled() -> bool:
            # With no model yet, the central may still be choosing one by the columns.
            has_heard_all = agent.part or time.monotonic() >= agent.quiet_at()
            return bool(agent.is_answered and not models.downloading and has_heard_all)

        self._serve_until(settled, wait_s)
        if not agent.is_answered:
            raise LociqError(
                f"{link.fault or 'no answer came'}; check that `lociq central` runs with this"
                " --prefix, that --id is the account's name, and the central's log"
            )
        if models.downloading:
            raise LociqError("it answers, but its model has not all come; raise --wait")
        if models.refused:
            raise LociqError("this lociq cannot read the central's model; upgrade the device")
        if agent.settings.site:
            return "it answers; each machine gets its model once the agent runs"
        return f"it answers, and {'sent the model' if agent.part else 'has no model for it yet'}"

    def close(self) -> None:
        with quiet_log():
            self._driver.stop(time.monotonic())
            self._link.close()

    def _serve_until(self, done: Callable[[], object], wait_s: float) -> None:
        """The wait starts anew with each packet, and is longer on a slow link."""
        link, heard_at = self._link, time.monotonic()
        with quiet_log():
            while not done() and time.monotonic() < heard_at + wait_s + 6 * link.costs.round_trip_s:
                self._driver.tick(time.monotonic())
                for event in link.poll(0.25):
                    self._driver.handle(event, time.monotonic())
                    if event and isinstance(event, bytes):
                        heard_at = time.monotonic()
