"""Carrying queries and answers between centrals, within the budget. A site goes by its prefix."""

from typing import TYPE_CHECKING

from lociq.bandits.site import Site
from lociq.fleet.events import Publish
from lociq.protocol.topics import Topics
from lociq.transport.costs import Costs

if TYPE_CHECKING:
    from lociq.fleet.central import Central

_ANSWER_BYTES = 200


def peer_topic(to: str, kind: str, sender: str) -> str:
    """`kind` is `query` or `answer`."""
    return Topics(to).side(f"peer/{kind}/{sender}")


class PeerLink:
    def __init__(self, central: "Central", now: float) -> None:
        self.now = now
        self.wire_bytes = 0
        """Sent and received."""
        self._central = central
        self._name = central.settings.topics.prefix
        self._costs = Costs(central.settings.overhead_bytes)

    def query(self, peer: str, payload: bytes) -> bool:
        topic = peer_topic(peer, "query", self._name)
        answer_bytes = _ANSWER_BYTES + 4 * len(self._central.catalog.current.classes)
        if not self._affords(self._cost(topic, len(payload)) + self._cost(topic, answer_bytes)):
            return False
        self._send(topic, payload)
        return True

    def take(self, site: Site, path: str, payload: bytes) -> None:
        _, kind, peer = path.split("/")
        if peer not in (site.lenders if kind == "query" else site.peers):
            return
        self._charge(peer_topic(self._name, kind, peer), payload)
        if kind == "answer":
            site.receive(peer, payload)
            return
        topic, answer = peer_topic(peer, "answer", self._name), site.answer(peer, payload)
        if self._affords(self._cost(topic, len(answer))):
            self._send(topic, answer)

    def _send(self, topic: str, payload: bytes) -> None:
        self._charge(topic, payload)
        self._central.events.append(Publish(topic, payload))

    def _cost(self, topic: str, payload_bytes: int) -> int:
        return self._costs.publish(topic, payload_bytes).wire_bytes

    def _affords(self, wire_bytes: int) -> bool:
        """Only from what the devices have not been promised."""
        controller = self._central.controller
        if not controller.allowance:
            return True
        left = controller.allowance.left(controller.outlook, self.now)
        return wire_bytes <= left - controller.promised_bytes

    def _charge(self, topic: str, payload: bytes) -> None:
        wire_bytes = self._cost(topic, len(payload))
        self.wire_bytes += wire_bytes
        if allowance := self._central.controller.allowance:
            allowance.charge(wire_bytes, True, self.now)
