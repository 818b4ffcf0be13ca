"""Home Assistant's MQTT discovery. A subject becomes a device, with sensors for its state, for each
of its values, and for the hours and starts of each state."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from lociq.fleet.events import Report
from lociq.protocol.topics import Topics
from lociq.service.state_json import STATE_EXPIRY_S
from lociq.service.totals import LiveTotals

_HAS_STATE = "{{ 'offline' if value_json.state is none else 'online' }}"
_IS_PRESENT = "{{ 'offline' if value_json.status == 'offline' else 'online' }}"
_HAS_TOTALS = "{{ 'online' if value_json.totals else 'offline' }}"
_ATTRIBUTES = (
    "{{ {'confidence': value_json.confidence, "
    "'status': value_json.status, 'model': value_json.model} | tojson }}"
)

_Entity = tuple[str, str, str, dict[str, Any]]
"""Its platform, what its id ends with, when it is available, and the rest of its settings."""


class HomeAssistantDiscovery:
    """It gives the retained messages to publish, by topic."""

    def __init__(
        self, topics: Topics, status_topic: str, totals: LiveTotals, binary_states: Collection[str]
    ) -> None:
        self._topics, self._status_topic = topics, status_topic
        self._totals, self._binary_states = totals, binary_states
        self._names: dict[str, str] = {}
        self._announced: dict[str, tuple[object, ...]] = {}
        """By subject: what its messages were made from."""
        self._entities: dict[str, set[tuple[str, str]]] = {}

    def announce(self, report: Report) -> dict[str, bytes]:
        """Nothing, unless the subject's name, states or values' columns have changed."""
        subject = report.subject
        name = self._names.get(subject) or report.name or subject
        basis = name, report.kind, *report.values
        if self._announced.get(subject) == basis:
            return {}
        self._announced[subject] = basis
        # A value that has yet to come after a restart keeps its sensor.
        gone = {each for each in self._entities.get(subject, ()) if each[1].startswith("#")}
        messages = {self._topic(subject, *each): b"" for each in gone}
        entities = self._entities[subject] = self._entities.get(subject, set()) - gone
        device = {"identifiers": [self._key(subject, "")], "name": name, "manufacturer": "lociq"}
        state_topic = self._topics.state(subject)
        for platform, ending, available, settings in self._entities_of(report):
            entities.add((platform, ending))
            settings |= {
                "unique_id": self._key(subject, ending),
                "device": device,
                "state_topic": state_topic,
                "expire_after": STATE_EXPIRY_S,
                "availability_mode": "all",
                "availability": [
                    {"topic": self._status_topic},
                    {"topic": state_topic, "value_template": available},
                ],
            }
            messages[self._topic(subject, platform, ending)] = json.dumps(settings).encode()
        return messages

    def withdraw(self, subject: str) -> dict[str, bytes]:
        self._announced.pop(subject, None)
        entities = self._entities.pop(subject, {("sensor", "")})
        return {self._topic(subject, *each): b"" for each in entities}

    def rename(self, subject: str, name: str) -> None:
        self._names[subject] = name

    def forget(self) -> None:
        """Announce everything again."""
        self._announced.clear()

    def _entities_of(self, report: Report) -> Iterator[_Entity]:
        attributes = {
            "json_attributes_topic": self._topics.state(report.subject),
            "json_attributes_template": _ATTRIBUTES,
        }
        yield "sensor", "", _HAS_STATE, _shows("State", "value_json.last_state") | attributes
        for column in report.values:
            sensor = _shows(column, f"value_json['values'].get({_literal(column)})")
            yield "sensor", f":{column}", _IS_PRESENT, sensor | {"state_class": "measurement"}
        # An id has the class, so that statistics outlive a rename. The state class is `total`,
        # since `total_increasing` would take a correction of the history for a new meter.
        for name, state in self._totals.states.get(report.kind, {}).items():
            total = f"value_json.totals.get({_literal(name)}, {{}})"
            hours = _shows(f"{name} hours", f"({total}.get('seconds', 0) / 3600) | round(4)")
            hours |= {"device_class": "duration", "unit_of_measurement": "h"}
            starts = _shows(f"{name} starts", f"{total}.get('starts', 0)")
            for figure, sensor in (("hours", hours), ("starts", starts)):
                yield "sensor", f"#{figure}:{state}", _HAS_TOTALS, sensor | {"state_class": "total"}
            if name in self._binary_states or state in self._binary_states:
                is_on = f"'ON' if value_json.state == {_literal(name)} else 'OFF'"
                yield "binary_sensor", f"#is:{state}", _HAS_STATE, _shows(name, is_on)

    def _key(self, subject: str, ending: str) -> str:
        # A topic's id takes only these characters. Escaping, unlike replacing, keeps a.b from a_b.
        name = f"{self._topics.prefix}/{subject}{ending}"
        return "lociq_" + re.sub(rb"[^A-Za-z0-9-]", _escaped_byte, name.encode()).decode()

    def _topic(self, subject: str, platform: str, ending: str) -> str:
        return f"homeassistant/{platform}/{self._key(subject, ending)}/config"


def _shows(name: str, expression: str) -> dict[str, Any]:
    return {"name": name, "value_template": f"{{{{ {expression} }}}}"}


def _literal(text: str) -> str:
    """Escaped, so that a name is only ever text in a template."""
    return "'" + re.sub(r"[^A-Za-z0-9_]", lambda match: f"\\U{ord(match[0]):08x}", text) + "'"


def _escaped_byte(match: re.Match[bytes]) -> bytes:
    return b"_%02x" % ord(match[0])
