"""The Python API, for users who read their sensor themselves."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Self

from lociq.agent.decider import Decision
from lociq.agent.folder import StateFolder, default_state_folder
from lociq.agent.live import LAST_CALL_S, LiveAgent
from lociq.agent.machine import LINGER_S
from lociq.agent.settings import AgentSettings
from lociq.inference.compiled import agent_backend
from lociq.protocol.topics import DEFAULT_PREFIX, Topics
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.connect import LinkAddress
from lociq.transport.mqtt.broker import Broker

_Path = str | PathLike[str]


class Device:
    """An agent on a background thread. The arguments mean what the flags of `lociq agent` do.

    with Device("mqtt://broker.local", "boiler-1") as device:
        while True:
            device.feed({"temperature": read_temperature()})

    `on_change` is called, on the agent's thread, with each new state, or None for none.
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
        on_change: Callable[[str | None], None] = lambda _: None,
    ) -> None:
        ca, cert, key = (Path(file) if file else None for file in (ca_file, cert_file, key_file))
        at: LinkAddress
        if broker.startswith("coap"):
            at = GatewayAddress.parse(broker, key)
        else:
            at = Broker.parse(broker)
            at = replace(at, username=username or at.username, password=password)
            at = replace(at, ca_file=ca, cert_file=cert, key_file=key)
        settings = AgentSettings(id, group, role, sleeps=sleep, kind=kind)
        folder = StateFolder(Path(state_dir) if state_dir else default_state_folder() / id)
        self._on_change = on_change
        self._decision: Decision | None = None
        self._live = LiveAgent(
            settings, at, Topics(prefix), folder, agent_backend(backend), self._decided
        )
        self._thread = threading.Thread(target=self._live.run, name="lociq", daemon=True)
        self._thread.start()

    @property
    def state(self) -> str | None:
        """The device's own decision, which needs no link. None without a model or a sensor."""
        return self._decision and self._decision.state

    @property
    def confidence(self) -> float | None:
        return self._decision and self._decision.confidence

    def feed(self, reading: Mapping[str, float | None]) -> None:
        """Hand over one reading, by column name. This never blocks."""
        if not self._thread.is_alive():
            raise RuntimeError("the device has been closed, or its thread has failed")
        self._live.offer({k: math.nan if v is None else float(v) for k, v in reading.items()})

    def close(self) -> None:
        """Deal with the readings fed so far, tell the central, and stop."""
        self._live.finish()
        self._thread.join(LAST_CALL_S + 2 * LINGER_S)
        self._live.stop()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decided(self, decision: Decision | None, problem: str) -> bool:
        before, self._decision = self.state, decision
        if self.state != before:
            self._on_change(self.state)
        return True
