"""CoAP devices and a gateway's state machine, joined with no socket."""

from itertools import count

from aiocoap import Type

from lociq.service.gateway.server import GatewayServer
from lociq.transport.coap import dialogue
from lociq.transport.coap.keys import DeviceKeys, KeyPair
from lociq.transport.coap.security import decode

PEER = ("192.0.2.2", 40000)


def enrolled(names, gateway):
    return {name: DeviceKeys(name, KeyPair.generate(), gateway.public) for name in names}


def public_keys(devices):
    return {name: keys.own.public for name, keys in devices.items()}


class GatewayBench:
    """`central` makes the answer to a packet, or None. `air` is every datagram, both ways."""

    def __init__(self, names):
        self.key = KeyPair.generate()
        self.devices = enrolled(names, self.key)
        self.central = lambda packet: b"\x20"
        self.published, self.air, self.now = [], [], 0.0
        self._message_ids = count()
        self.restart()

    def restart(self):
        self.server = GatewayServer(self.key, public_keys(self.devices))

    def connect(self, name, share=3):
        return self.run(dialogue.agree_keys(self.devices[name], share))

    def deliver(self, context, packet):
        return self.run(dialogue.deliver(context, packet))

    def run(self, steps):
        response = None
        try:
            while True:
                [answer] = self.send(self.encoded(steps.send(response)))
                response = decode(answer)
        except StopIteration as end:
            return end.value

    def encoded(self, request):
        request.mtype, request.mid = Type.CON, next(self._message_ids) & 0xFFFF
        return request.encode()

    def send(self, datagram, step_s=0.01):
        """Return the datagrams that it causes, having waited for the central if need be."""
        server = self.server
        self.now += step_s
        server.from_device(datagram, PEER, self.now)
        while server.uplinks:
            self.published.append(uplink := server.uplinks.pop())
            if (answer := self.central(uplink.packet)) is None:
                self.now = server.next_wake
                server.tick(self.now)
            else:
                server.from_central(uplink.device, answer)
        answers = [answer.payload for answer in server.datagrams]
        server.datagrams.clear()
        self.air += [datagram, *answers]
        return answers
