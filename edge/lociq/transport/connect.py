"""Opening the right link for an address."""

import time
from collections.abc import Callable

from lociq.common.errors import LociqError
from lociq.common.extras import remedy_for
from lociq.protocol.topics import Topics
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.link import DeviceLink, LinkMemory
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.device import MqttDeviceLink

LinkAddress = Broker | GatewayAddress


def open_link(
    address: LinkAddress,
    topics: Topics,
    device: str,
    group: str = "",
    *,
    keepalive_s: int,
    memory: LinkMemory | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> DeviceLink:
    """The link is not yet dialled. Its `dial_at` is by `clock`."""
    if isinstance(address, Broker):
        return MqttDeviceLink(address, topics, device, group, keepalive_s, memory or {}, clock)
    try:
        from lociq.transport.coap.device import CoapDeviceLink
    except ModuleNotFoundError as error:
        raise LociqError(f"coap:// needs {error.name}; {remedy_for('coap')}") from None
    return CoapDeviceLink(address, device, group, memory or {}, clock)
