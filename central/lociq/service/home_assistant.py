"""Home Assistant's MQTT discovery: a subject becomes a device, with a sensor for its state and
one for each of its values."""

import json
import re
from typing import Any

from lociq.fleet.events import Report
from lociq.protocol.topics import Topics

_HAS_STATE = "{{ 'offline' if value_json.state is none else 'online' }}"
_IS_PRESENT = "{{ 'offline' if value_json.status == 'offline' else 'online' }}"
_STATE = ""
"""Stands for the state's sensor among those of the columns."""


class HomeAssistantDiscovery:
    """It gives the retained messages to publish, by topic."""

    def __init__(self, topics: Topics, status_topic: str) -> None:
        self._topics, self._status_topic = topics, status_topic
        self._names: dict[str, str] = {}
        self._sensors: dict[str, set[str]] = {}
        self._announced: set[str] = set()

    def announce(self, report: Report) -> dict[str, bytes]:
        """Nothing, unless the subject has a new sensor or a new name."""
        subject = report.subject
        sensors = self._sensors.setdefault(subject, {_STATE})
        if subject in self._announced and sensors.issuperset(report.values):
            return {}
        sensors.update(report.values)
        self._announced.add(subject)
        return {self._topic(subject, c): self._config(subject, c) for c in sorted(sensors)}

    def withdraw(self, subject: str) -> dict[str, bytes]:
        self._announced.discard(subject)
        return {self._topic(subject, c): b"" for c in self._sensors.pop(subject, {_STATE})}

    def rename(self, subject: str, name: str) -> None:
        if name != self._names.get(subject, ""):
            self._names[subject] = name
            self._announced.discard(subject)

    def forget(self) -> None:
        """Announce everything again."""
        self._announced.clear()

    def _key(self, subject: str, column: str) -> str:
        # A topic's id takes only these characters. Escaping, unlike replacing, keeps a.b from a_b.
        name = f"{self._topics.prefix}/{subject}" + (f":{column}" if column else "")
        return "lociq_" + re.sub(rb"[^A-Za-z0-9-]", _escaped_byte, name.encode()).decode()

    def _topic(self, subject: str, column: str) -> str:
        return f"homeassistant/sensor/{self._key(subject, column)}/config"

    def _config(self, subject: str, column: str) -> bytes:
        state_topic, name = self._topics.state(subject), self._names.get(subject) or subject
        identifiers = [self._key(subject, _STATE)]
        sensor: dict[str, Any] = {
            "name": column or "State",
            "unique_id": self._key(subject, column),
            "device": {"identifiers": identifiers, "name": name, "manufacturer": "lociq"},
            "state_topic": state_topic,
            "availability_mode": "all",
            "availability": [
                {"topic": self._status_topic},
                {"topic": state_topic, "value_template": _IS_PRESENT if column else _HAS_STATE},
            ],
        }
        if column:
            # Escaped, so that a column's name is only ever text in the template.
            literal = re.sub(r"[^A-Za-z0-9_]", lambda match: f"\\U{ord(match[0]):08x}", column)
            sensor["value_template"] = f"{{{{ value_json['values'].get('{literal}') }}}}"
            sensor["state_class"] = "measurement"
        else:
            sensor["value_template"] = "{{ value_json.last_state }}"
            sensor["json_attributes_topic"] = state_topic
            sensor["json_attributes_template"] = (
                "{{ {'confidence': value_json.confidence, "
                "'status': value_json.status, 'model': value_json.model} | tojson }}"
            )
        return json.dumps(sensor).encode()


def _escaped_byte(match: re.Match[bytes]) -> bytes:
    return b"_%02x" % ord(match[0])
