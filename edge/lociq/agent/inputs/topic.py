"""A topic on a local broker, as Tasmota, Zigbee2MQTT, ESPHome and LoRaWAN servers publish them."""

import logging
import re
import secrets
import ssl
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from paho.mqtt.client import Client, MQTTMessage, topic_matches_sub
from paho.mqtt.reasoncodes import ReasonCode

from lociq.agent.inputs.base import GATHER_S, Input
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.cells import CellReader
from lociq.agent.inputs.sources import MAX_SOURCES
from lociq.common.errors import LociqError
from lociq.parsing.headers import is_value
from lociq.parsing.names import fold, tidy
from lociq.parsing.numbers import MISSING, SWITCHES
from lociq.parsing.objects import MAX_LINE_CHARS, TOO_LONG, json_readings
from lociq.parsing.rows import Rows, named_row
from lociq.parsing.selection import UNAVAILABLE
from lociq.transport.mqtt.broker import Broker

log = logging.getLogger(__name__)

_KEEPALIVE_S = 120
_MOST_AT_ONCE = 1000
_AVAILABILITY = re.compile(r'(?i)(\{ ?"state": ?")?(on|off)line("[,}].*)?', re.DOTALL)
_LORAWAN = re.compile(r"(?:v3/[^/]+/devices|application/[^/]+/device)/([^/]+)/(.+)")
_NO_READINGS = re.compile(r"[^/]+/bridge/.+|.+/(set|get)(/[^/]+)?|.+/(INFO\d|RESULT)")
"""Zigbee2MQTT's own topics, the commands that others send to it, and Tasmota's notices."""
_AFTER_THE_MACHINE = ("availability", "LWT", "SENSOR", "STATE")


class _Origin(NamedTuple):
    """What a message's topic says."""

    levels: tuple[str, ...]
    """Those that the wildcards match."""
    machine: str
    has_readings: bool


class TopicInput(Input):
    """The levels that a wildcard matches are the source, with `--source topic`. Without `--source`
    they lead each name, which keeps two sensors' keys apart."""

    def __init__(self, broker: Broker, topic: str) -> None:
        super().__init__(f"{broker}/{topic}")
        self._broker, self._topic, self._levels = broker, topic, topic.split("/")
        self._origin = lru_cache(2 * MAX_SOURCES)(self._origin_of)
        self._latest: dict[str, Block] = {}
        """Each machine's latest reading."""
        self._offline: set[str] = set()
        self._senders: dict[str, str] | None = {}
        """Which machine first sent each key, until two have been found to share one."""
        self._arrived: list[MQTTMessage] = []
        self._refusal: str | None = None
        self._client = broker.client(f"lociq-input-{secrets.token_hex(4)}")
        try:
            self._client.subscribe(topic)  # unconnected, this only checks the filter
        except ValueError:
            raise LociqError(
                f"{topic!r} is no MQTT topic; write the input like mqtt://localhost/tele/+/SENSOR"
            ) from None
        self._client.on_connect = self._on_connect
        self._client.on_subscribe = self._on_subscribe
        self._client.on_message = lambda _client, _data, message: self._arrived.append(message)

    def _read(self) -> Iterator[Block]:
        cells, client, self._refusal = CellReader(self.reject, self.options), self._client, None
        client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S)
        try:
            while not self._refusal and (link := client.socket()):
                busy = client.want_write() or (isinstance(link, ssl.SSLSocket) and link.pending())
                if not self._wait(link.fileno(), 0 if busy else _KEEPALIVE_S / 4):
                    return
                client.loop(timeout=1 if busy else 0)
                count = 0
                while count < (count := len(self._arrived)) < _MOST_AT_ONCE:
                    client.loop_read()
                arrived, self._arrived = self._arrived, []
                for message in arrived:
                    yield from self._blocks(message, cells)
                if self.is_site and 0 < count < _MOST_AT_ONCE:
                    self._wait(timeout_s=GATHER_S)
            raise OSError(self._refusal or "the broker closed the connection")
        finally:
            client.disconnect()

    def _on_connect(
        self, client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object
    ) -> None:
        if reason.is_failure:
            self._refusal = f"{reason} (write mqtt://USER@HOST/TOPIC?password-file=FILE)"
            return
        topic, first = self._topic, self._levels[0]
        # Where Zigbee2MQTT and Tasmota say that a machine, or the bridge to all, is offline.
        beside = [f"{topic}/availability", f"{first}/bridge/state"]
        beside += [f"{topic.rpartition('/')[0]}/LWT"] if self._levels[-1].isupper() else []
        beside = [one for one in beside if "#" not in one and not topic_matches_sub(topic, one)]
        client.subscribe([(one, 0) for one in (topic, *beside)])

    def _on_subscribe(
        self, _client: Client, _data: object, _id: int, reasons: list[ReasonCode], _more: object
    ) -> None:
        if reasons[0].is_failure:
            self._refusal = "the broker refused the subscription (check its ACL)"

    def _origin_of(self, topic: str) -> _Origin:
        is_asked = topic_matches_sub(self._topic, topic)
        wanted = self._levels + self._levels[-1:] * topic.count("/") * (self._levels[-1] == "#")
        pairs = zip(topic.split("/"), wanted, strict=False)
        levels = tuple(level for level, pattern in pairs if pattern in ("+", "#"))
        if uplink := _LORAWAN.fullmatch(topic):
            return _Origin(levels, uplink[1], not levels or uplink[2] in ("up", "event/up", "rx"))
        machine = levels[:-1] if len(levels) > 1 and levels[-1] in _AFTER_THE_MACHINE else levels
        is_other = bool(levels and _NO_READINGS.fullmatch(topic))
        return _Origin(levels, tidy("/".join(machine)), is_asked and not is_other)

    def _blocks(self, message: MQTTMessage, cells: CellReader) -> Iterator[Block]:
        text = message.payload[:MAX_LINE_CHARS].decode(self.options.encoding, "replace")
        text, topic = text.strip().removeprefix("\ufeff"), message.topic
        origin = self._origin(topic)
        if said := _AVAILABILITY.fullmatch(text):
            machine = None if topic.endswith("/bridge/state") else origin.machine
            yield from self._availability(machine, said[2].lower() == "on")
        # MQTT sets the flag only on what was stored before we subscribed, which may be years old.
        elif text and origin.has_readings and not message.retain:
            try:
                if len(message.payload) > MAX_LINE_CHARS:
                    raise ValueError(TOO_LONG)
                source, readings = self._readings(text, origin)
            except ValueError as reason:
                self.reject(text, str(reason))
                return
            for header, line in map(named_row, filter(None, readings)):
                for block in cells.blocks(Rows(header, [line]), source):
                    # Tasmota's "Time" is dropped: it is local time, without a zone.
                    block = replace(block, times=(), time_name="") if block.times else block
                    if origin.machine in self._latest or len(self._latest) < MAX_SOURCES:
                        self._latest[origin.machine] = block
                    self._offline.discard(origin.machine)
                    yield block

    def _readings(self, text: str, origin: _Origin) -> tuple[str, list[dict[str, str]]]:
        """The source that the topic gives, and the message's cells."""
        levels, columns = origin.levels, self.options.source_columns
        source = origin.machine or (self._levels[-1] if not self.options.source_name else "")
        source = source if "topic" in columns else ""
        is_bare = text[0] != "{" and (is_value(text) or fold(text) in (*MISSING, *SWITCHES))
        if source and is_bare and len(levels) > 1:  # as in hall/press/power
            return tidy("/".join(levels[:-1])), [{levels[-1]: text}]
        last = "value" if self._levels[-1] in ("+", "#") else self._levels[-1]
        readings = [{last: text}] if is_bare else json_readings(text)
        if source or (columns and not self.options.source_name) or not levels:
            return source, readings
        if not (is_bare and last in ("value", "state")):
            self._warn_of_machines(origin.machine, readings)
        if is_bare:
            return "", [{".".join(levels): text}]
        return "", [{".".join([*levels, k]): cell for k, cell in one.items()} for one in readings]

    def _warn_of_machines(self, machine: str, readings: list[dict[str, str]]) -> None:
        senders = self._senders
        keys = [key for one in readings for key, cell in one.items() if is_value(cell)]
        for key in keys if senders is not None and len(senders) < MAX_SOURCES else ():
            if (
                senders is not None
                and key != "Time"
                and senders.setdefault(key, machine) != machine
            ):
                log.warning(
                    "%s: %r and %r both send %r, and are read as columns of one device; "
                    "if they are two machines, add --source topic",
                    *(self.name, senders[key], machine, key),
                )
                self._senders = None
                return

    def _availability(self, machine: str | None, is_online: bool) -> Iterator[Block]:
        """Without a `machine` it is the bridge's, whose return revives none that was offline."""
        if machine in self._latest:
            (self._offline.discard if is_online else self._offline.add)(machine)
        for name in self._latest.keys() - self._offline if machine is None else [machine]:
            latest = self._latest.get(name)
            if latest and name and not latest.source:  # only some of the device's columns
                unknown = np.full((1, len(latest.names)), UNAVAILABLE)
                yield from [] if is_online else [Block(latest.names, unknown)]
            elif latest or not name:
                who = "its source" if machine is not None else "its source's bridge"
                problem = "" if is_online else f"{who} says that it is offline"
                yield Block.of_availability(latest.source if latest else "", problem)
