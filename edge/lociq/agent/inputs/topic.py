"""A topic on a local broker, as Tasmota, Zigbee2MQTT and ESPHome publish them."""

import secrets
import ssl
from collections.abc import Iterator

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from lociq.agent.inputs.base import Reopening
from lociq.agent.inputs.block import Block, blocks_of
from lociq.agent.inputs.cells import CellReader, NamedCells
from lociq.agent.inputs.objects import MAX_READING_BYTES, TOO_LONG, json_cells
from lociq.common.errors import LociqError
from lociq.parsing.headers import is_value
from lociq.parsing.numbers import SWITCHES
from lociq.transport.mqtt.broker import Broker

_KEEPALIVE_S = 120


class TopicInput(Reopening):
    """The levels that a wildcard matches lead each name, which keeps two sensors' keys apart."""

    def __init__(self, broker: Broker, topic: str) -> None:
        super().__init__(f"{broker}/{topic}")
        self._broker, self._topic, self._levels = broker, topic, topic.split("/")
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

    def _attempt(self) -> Iterator[Block]:
        reader = NamedCells(CellReader(self.reject, self.options.decimal))
        client, self._refusal = self._client, None
        client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S)
        try:
            while not self._refusal and (link := client.socket()):
                busy = client.want_write() or (isinstance(link, ssl.SSLSocket) and link.pending())
                if not self._wait(link.fileno(), 0 if busy else _KEEPALIVE_S / 4):
                    return
                client.loop(timeout=1 if busy else 0)
                arrived, self._arrived = self._arrived, []
                for message in arrived:
                    yield from self._blocks(message, reader)
            raise OSError(self._refusal or "the broker closed the connection")
        finally:
            client.disconnect()

    def _on_connect(
        self, client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object
    ) -> None:
        if reason.is_failure:
            self._refusal = f"{reason} (write mqtt://USER@HOST/TOPIC?password-file=FILE)"
        else:
            client.subscribe(self._topic)

    def _on_subscribe(
        self, _client: Client, _data: object, _id: int, reasons: list[ReasonCode], _more: object
    ) -> None:
        if any(reason.is_failure for reason in reasons):
            self._refusal = "the broker refused the subscription (check its ACL)"

    def _blocks(self, message: MQTTMessage, reader: NamedCells) -> Iterator[Block]:
        # MQTT sets the flag only on what was stored before we subscribed, which may be years old.
        if message.retain or not message.payload:
            return
        text = message.payload[:MAX_READING_BYTES].decode(self.options.encoding, "replace")
        text, matched = text.strip().removeprefix("\ufeff"), self._matched(message.topic)
        try:
            if len(message.payload) > MAX_READING_BYTES:
                raise ValueError(TOO_LONG)
            if is_value(text) or text.lower() in ("nan", *SWITCHES):
                cells = {".".join(matched or self._levels[-1:]): text}
            else:
                cells = {".".join([*matched, k]): cell for k, cell in json_cells(text).items()}
        except ValueError as reason:
            self.reject(text, str(reason))
            return
        # Tasmota's "Time" is dropped: it is local time, without a zone.
        yield from blocks_of([reader.read(cells)._replace(time_name="")])

    def _matched(self, topic: str) -> list[str]:
        last = len(self._levels) - 1
        levels = enumerate(topic.split("/"))
        return [level for at, level in levels if self._levels[min(at, last)] in ("+", "#")]
