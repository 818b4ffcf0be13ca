"""Carrying queries and answers between centrals, within the budget. A site goes by its prefix."""

from lociq.bandits.site import Site
from lociq.budget.purpose import Purpose
from lociq.fleet.host import PluginHost
from lociq.protocol.topics import Topics
from lociq.transport.costs import Costs

_ANSWER_BYTES = 200


def peer_topic(to: str, kind: str, sender: str) -> str:
    """`kind` is `query` or `answer`."""
    return Topics(to).side(f"peer/{kind}/{sender}")


class PeerLink:
    def __init__(self, host: PluginHost, classes: int, now: float) -> None:
        self.now = now
        self.wire_bytes = 0
        """Sent and received."""
        self._host, self._classes = host, classes
        self._name = host.settings.topics.prefix
        self._costs = Costs(host.settings.overhead_bytes)

    def query(self, peer: str, payload: bytes) -> bool:
        return self._send(peer, "query", payload, _ANSWER_BYTES + 4 * self._classes)

    def take(self, site: Site, path: str, payload: bytes) -> None:
        _, kind, peer = path.split("/")
        if peer not in (site.lenders if kind == "query" else site.peers):
            return
        self._charge(peer_topic(self._name, kind, peer), payload)
        if kind == "answer":
            site.receive(peer, payload)
        else:
            self._send(peer, "answer", site.answer(peer, payload))

    def _send(self, peer: str, kind: str, payload: bytes, answer_bytes: int = 0) -> bool:
        """If the budget can pay for it, and for an answer of that size."""
        topic = peer_topic(peer, kind, self._name)
        sizes = filter(None, (len(payload), answer_bytes))
        if not self._host.approve(Purpose.PEER, sum(self._cost(topic, n) for n in sizes), self.now):
            return False
        self._charge(topic, payload)
        self._host.publish(f"peer/{kind}/{self._name}", payload, prefix=peer)
        return True

    def _cost(self, topic: str, payload_bytes: int) -> int:
        return self._costs.publish(topic, payload_bytes).wire_bytes

    def _charge(self, topic: str, payload: bytes) -> None:
        wire_bytes = self._cost(topic, len(payload))
        self.wire_bytes += wire_bytes
        self._host.charge(wire_bytes, self.now)
