"""A topic on a local broker, as Tasmota, Zigbee2MQTT, ESPHome and LoRaWAN servers publish them."""

import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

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
from lociq.transport.mqtt.link import Link, Message, Signal

log = logging.getLogger(__name__)

_FILTER = re.compile(r"((\+|[^/+#]*)/)*(\+|#|[^/+#]*)")
_AVAILABILITY = re.compile(r'(?is)(?:\{\s*"state":\s*")?(on|off)line(?:"\s*\})?')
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
        if not _FILTER.fullmatch(topic):
            raise LociqError(
                f"{topic!r} is no MQTT topic; write the input like mqtt://localhost/tele/+/SENSOR"
            )
        self._broker, self._levels = broker, topic.split("/")
        self._is_asked = _matcher(topic).fullmatch
        # Where Zigbee2MQTT and Tasmota say that a machine, or the bridge to all, is offline.
        beside = [f"{topic}/availability", f"{self._levels[0]}/bridge/state"]
        beside += [f"{topic.rpartition('/')[0]}/LWT"] if self._levels[-1].isupper() else []
        self._topics = [
            topic,
            *(one for one in beside if "#" not in one and not self._is_asked(one)),
        ]
        self._origin = lru_cache(2 * MAX_SOURCES)(self._origin_of)
        self._heard: dict[str, tuple[str, tuple[str, ...]]] = {}
        """The source and the columns of each machine's latest reading."""
        self._offline: set[str] = set()
        self._senders: dict[str, str] = {}
        """Which machine first sent each key."""
        self._warned = False

    def _read(self) -> Iterator[Block]:
        cells = CellReader(self.reject, self.options)
        with closing(
            Link(self._broker, f"lociq-input-{secrets.token_hex(4)}", self._topics)
        ) as link:
            link.quiet = True
            link.wake_on(self._woken)
            while not self.closed:
                events = link.poll(0)
                if not events and not link.fault:
                    self._wait(timeout_s=GATHER_S if self.is_site else 0)
                    events = link.poll()
                for event in events:
                    if isinstance(event, Message):
                        yield from self._blocks(event, cells)
                    elif event is Signal.DISCONNECTED:
                        raise OSError("the broker closed the connection")
                if "subscription" in link.fault:  # its ACL may allow the readings alone
                    del self._topics[1:]
                if "the connection:" in link.fault:
                    raise OSError(f"{link.fault} (write mqtt://USER@HOST/TOPIC?password-file=FILE)")
                if link.fault:
                    raise OSError(link.fault)

    def _origin_of(self, topic: str) -> _Origin:
        asked = self._is_asked(topic)
        pairs = zip(topic.split("/"), self._levels, strict=False)
        levels = [level for level, pattern in pairs if pattern == "+"]
        levels += topic.split("/")[len(self._levels) - 1 :] if self._levels[-1] == "#" else []
        if uplink := _LORAWAN.fullmatch(topic):
            return _Origin(
                (*levels,), uplink[1], uplink[2] in ("up", "event/up", "rx") or not levels
            )
        machine = levels[:-1] if len(levels) > 1 and levels[-1] in _AFTER_THE_MACHINE else levels
        is_other = levels and _NO_READINGS.fullmatch(topic)
        return _Origin((*levels,), tidy("/".join(machine)), bool(asked and not is_other))

    def _blocks(self, message: Message, cells: CellReader) -> Iterator[Block]:
        text = message.payload[:MAX_LINE_CHARS].decode(self.options.encoding, "replace")
        text, origin = text.strip().removeprefix("\ufeff"), self._origin(message.topic)
        if said := _AVAILABILITY.fullmatch(text):
            machine = None if message.topic.endswith("/bridge/state") else origin.machine
            yield from self._availability(machine, said[1].lower() == "on")
        # MQTT sets the flag only on what was stored before we subscribed, which may be years old.
        if said or not (text and origin.has_readings) or message.retained:
            return
        try:
            if len(message.payload) > MAX_LINE_CHARS:
                raise ValueError(TOO_LONG)
            source, readings = self._readings(text, origin)
        except ValueError as reason:
            self.reject(text, str(reason))
            return
        for header, line in map(named_row, filter(None, readings)):
            for block in cells.blocks(Rows(header, [line]), source):
                if origin.machine in self._heard or len(self._heard) < MAX_SOURCES:
                    self._heard[origin.machine] = block.source, block.names
                self._offline.discard(origin.machine)
                # Tasmota's "Time" is dropped: it is local time, without a zone.
                yield replace(block, times=(), time_name="") if block.times else block

    def _readings(self, text: str, origin: _Origin) -> tuple[str, list[dict[str, str]]]:
        """The source that the topic gives, and the message's cells."""
        levels, columns, name = origin.levels, self.options.source_columns, self.options.source_name
        source = (origin.machine or name or self._levels[-1]) if "topic" in columns else ""
        is_bare = text[0] != "{" and (is_value(text) or fold(text) in (*MISSING, *SWITCHES))
        if source and is_bare and len(levels) > 1:  # as in hall/press/power
            return tidy("/".join(levels[:-1])), [{levels[-1]: text}]
        last = "value" if self._levels[-1] in ("+", "#") else self._levels[-1]
        readings = [{last: text}] if is_bare else json_readings(text)
        if source or (columns and not name) or not levels:
            return source, readings
        if not (self._warned or (is_bare and last in ("value", "state"))):
            self._warn_of_machines(origin.machine, readings)
        if is_bare:
            return "", [{".".join(levels): text}]
        return "", [{".".join([*levels, k]): cell for k, cell in one.items()} for one in readings]

    def _warn_of_machines(self, machine: str, readings: list[dict[str, str]]) -> None:
        keys = (key for one in readings for key in one if key != "Time" and is_value(one[key]))
        for key in keys if len(self._senders) < MAX_SOURCES else ():
            if (first := self._senders.setdefault(key, machine)) != machine:
                log.warning(
                    "%s: %r and %r both send %r, and are read as columns of one device; "
                    "if they are two machines, add --source topic",
                    *(self.name, first, machine, key),
                )
                self._warned = True
                return

    def _availability(self, machine: str | None, is_online: bool) -> Iterator[Block]:
        """Without a `machine` it is the bridge's, whose return revives none that was offline."""
        if machine in self._heard:
            (self._offline.discard if is_online else self._offline.add)(machine)
        who = "its bridge" if machine is None else "its source"
        problem = "" if is_online else f"{who} says that it is offline"
        for name in self._heard.keys() - self._offline if machine is None else [machine]:
            source, names = self._heard.get(name, ("", ()))
            if source or not name:
                yield Block.of_availability(source, problem)
            elif names and problem:  # these are only some of the device's columns
                yield Block(names, np.full((1, len(names)), UNAVAILABLE))


def _matcher(topic_filter: str) -> re.Pattern[str]:
    pattern = re.escape(topic_filter).replace(r"\+", "[^/]*")
    return re.compile(pattern.replace(r"/\#", "(/.*)?").replace(r"\#", ".*"))
