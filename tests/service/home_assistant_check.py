"""Run by Home Assistant's own Python, with the retained messages as JSON on standard input.

It validates each discovery message by its platform's schema, and prints what each entity shows.
"""

import asyncio
import json
import sys

from homeassistant.components.mqtt import binary_sensor, sensor
from homeassistant.components.mqtt.discovery import TOPIC_MATCHER
from homeassistant.components.sensor.const import DEVICE_CLASS_STATE_CLASSES, DEVICE_CLASS_UNITS
from homeassistant.core import HomeAssistant

SCHEMAS = {"sensor": sensor.DISCOVERY_SCHEMA, "binary_sensor": binary_sensor.DISCOVERY_SCHEMA}


async def main():
    retained, shown, hass = json.load(sys.stdin), {}, HomeAssistant(".")

    def rendered(settings, topic):
        if not (template := settings.get("value_template")):
            return retained[settings[topic]]
        template.hass = hass
        return template.async_render_with_possible_json_value(retained[settings[topic]], "failed")

    for topic, text in retained.items():
        if topic.startswith("homeassistant/"):
            platform = TOPIC_MATCHER.match(topic.removeprefix("homeassistant/"))["component"]
            config = SCHEMAS[platform](sent := json.loads(text))
            assert config.keys() >= sent.keys(), "the schema has dropped a key"
            assert config["expire_after"]
            if device_class := config.get("device_class"):
                assert config["state_class"] in DEVICE_CLASS_STATE_CLASSES[device_class]
                assert config["unit_of_measurement"] in DEVICE_CLASS_UNITS[device_class]
            assert {rendered(each, "topic") for each in config["availability"]} == {"online"}
            entities = shown.setdefault(config["device"]["name"], {})
            entities[config["name"]] = rendered(config, "state_topic")
    print(json.dumps(shown))


asyncio.run(main())
