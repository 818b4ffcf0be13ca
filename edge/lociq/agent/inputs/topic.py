"""A topic on a local broker, as Tasmota, Zigbee2MQTT and ESPHome publish them."""

import secrets
import ssl
from collections.abc import Iterator

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from lociq.agent.inputs.cells import number
from lociq.agent.inputs.objects import sample_from_json
from lociq.agent.inputs.sample import Reopening, Sample
from lociq.agent.inputs.stream import MAX_READING_BYTES, TOO_LONG
from lociq.common.errors import LociqError
from lociq.transport.mqtt.broker import Broker

_KEEPALIVE_S = 120


class Topic(Reopening):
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

    def _attempt(self) -> Iterator[Sample]:
        client, self._refusal = self._client, None
        client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S)
        try:
            while not self._refusal and (link := client.socket()):
                busy = client.want_write() or (isinstance(link, ssl.SSLSocket) and link.pending())
                if not self._wait(link.fileno(), 0 if busy else _KEEPALIVE_S / 4):
                    return
                client.loop(timeout=1 if busy else 0)
                arrived, self._arrived = self._arrived, []
                yield from filter(None, map(self._read, arrived))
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

    def _read(self, message: MQTTMessage) -> Sample | None:
        # MQTT sets the flag only on what was stored before we subscribed, which may be years old.
        if message.retain or not message.payload:
            return None
        text = message.payload[:MAX_READING_BYTES].decode("utf-8-sig", "replace").strip()
        try:
            if len(message.payload) > MAX_READING_BYTES:
                raise ValueError(TOO_LONG)
            matched = self._matched(message.topic)
            if (value := number(text)) is not None:
                return Sample({".".join(matched or self._levels[-1:]): value})
            # Tasmota's "Time" is dropped: it is local time, without a zone.
            return Sample(sample_from_json(text, "".join(f"{m}." for m in matched)).values)
        except ValueError as reason:
            self._reject(text, str(reason))
            return None

    def _matched(self, topic: str) -> list[str]:
        last = len(self._levels) - 1
        levels = enumerate(topic.split("/"))
        return [level for at, level in levels if self._levels[min(at, last)] in ("+", "#")]
