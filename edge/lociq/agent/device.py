"""The Python API, for users who read their sensor themselves."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from lociq.agent.decider import Decision
from lociq.agent.folder import StateFolder
from lociq.agent.inputs.block import Block
from lociq.agent.live import LiveAgent, View
from lociq.agent.settings import AgentSettings
from lociq.agent.state import ALONE
from lociq.common.errors import LociqError
from lociq.common.files import default_state_folder
from lociq.inference.compiled import agent_backend
from lociq.parsing.names import tidy
from lociq.protocol.frames import MAX_SITE_DEVICES
from lociq.protocol.topics import DEFAULT_PREFIX, Topics
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.connect import LinkAddress
from lociq.transport.mqtt.broker import Broker

_Path = str | PathLike[str]
LONGEST_CLOSE_S = 120.0


@lru_cache(2 * MAX_SITE_DEVICES)
def _tidied(source: str, *names: str) -> tuple[str, tuple[str, ...]]:
    return tidy(source), tuple(map(tidy, names))


class Device:
    """An agent on a background thread. The arguments mean what the flags of `lociq agent` do.

    with Device("mqtt://broker.local", "boiler-1") as device:
        while True:
            device.feed({"temperature": read_temperature()})

    `on_change` is called, on the agent's thread, with each new state, or None for none. For a
    `site` it gets the source as well.
    """

    def __init__(
        self,
        broker: str,
        id: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        username: str | None = None,
        password: str | None = None,
        ca_file: _Path | None = None,
        cert_file: _Path | None = None,
        key_file: _Path | None = None,
        group: str = "",
        role: str = "",
        kind: str = "",
        sleep: bool = False,
        backend: str = "auto",
        state_dir: _Path | None = None,
        on_change: Callable[..., None] = lambda *_: None,
        site: bool = False,
        max_delay: float = 0.0,
    ) -> None:
        ca, cert, key = (Path(file) if file else None for file in (ca_file, cert_file, key_file))
        at: LinkAddress
        if broker.startswith("coap"):
            at = GatewayAddress.parse(broker, key)
        else:
            at = Broker.parse(broker)
            at = replace(at, username=username or at.username, password=password)
            at = replace(at, ca_file=ca, cert_file=cert, key_file=key)
        settings = AgentSettings(
            id, group, role, sleeps=sleep, kind=kind, site=site, max_delay_s=max_delay
        )
        folder = StateFolder(Path(state_dir) if state_dir else default_state_folder() / id)
        self._on_change = on_change
        self._decisions: dict[str, Decision | None] = {}
        self._live = LiveAgent(
            settings, at, Topics(prefix), folder, agent_backend(backend), self._decided
        )
        self._thread = threading.Thread(target=self._live.run, name="lociq", daemon=True)
        self._thread.start()

    @property
    def state(self) -> str | None:
        """The device's own decision, which needs no link. None without a model or a sensor."""
        return self.states.get(ALONE)

    @property
    def states(self) -> dict[str, str | None]:
        """The same for a site, by source."""
        return {source: each and each.state for source, each in self._decisions.copy().items()}

    @property
    def confidence(self) -> float | None:
        return decision.confidence if (decision := self._decisions.get(ALONE)) else None

    def feed(self, reading: Mapping[str, float | None], source: str = ALONE) -> None:
        """Hand over one reading, by column name. This never blocks."""
        if not self._thread.is_alive():
            raise RuntimeError("the device has been closed, or its thread has failed")
        if self._live.agent.settings.site != bool(source):
            raise LociqError("give a source with each reading of a site, and only with those")
        source, names = _tidied(source, *reading)
        values = np.fromiter(reading.values(), np.float64, len(names))  # None becomes NaN
        self._live.offer(Block(names, values[None], source=source))

    def close(self) -> None:
        """Deal with the readings fed so far, tell the central, and stop."""
        self._live.finish()
        self._thread.join(LONGEST_CLOSE_S)
        self._live.stop()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decided(self, views: Mapping[str, View]) -> bool:
        for source, (decision, _) in views.items():
            before, self._decisions[source] = self._decisions.get(source), decision
            if (state := decision and decision.state) != (before and before.state):
                self._on_change(state, *filter(None, [source]))
        return True
