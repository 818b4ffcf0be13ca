"""Home Assistant's MQTT discovery: each device or group becomes a device with one sensor."""

import json
import re

from lociq.protocol.topics import Topics


def discovery(subject: str, topics: Topics, presence_topic: str) -> tuple[str, bytes]:
    """The topic and payload. Ids go into no template, so they stay text."""
    state_topic = topics.state(subject)
    # A topic's id takes only these characters. Escaping, unlike replacing, keeps a.b from a_b.
    name = f"{topics.prefix}/{subject}"
    key = "lociq_" + re.sub(r"[^A-Za-z0-9-]", lambda match: f"_{ord(match[0]):02x}", name)
    has_state = "{{ 'offline' if value_json.state is none else 'online' }}"
    sensor = {
        "name": "State",
        "unique_id": key,
        "device": {"identifiers": [key], "name": subject, "manufacturer": "lociq"},
        "state_topic": state_topic,
        "value_template": "{{ value_json.last_state }}",
        "json_attributes_topic": state_topic,
        "json_attributes_template": "{{ {'confidence': value_json.confidence, "
        "'status': value_json.status, 'model': value_json.model} | tojson }}",
        "availability_mode": "all",
        "availability": [
            {"topic": presence_topic},
            {"topic": state_topic, "value_template": has_state},
        ],
    }
    return f"homeassistant/sensor/{key}/config", json.dumps(sensor).encode()
