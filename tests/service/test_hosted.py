"""A broker with AWS IoT's limits: mosquitto behind a relay that hangs up on whoever breaks them."""

import select
import socket
import threading
import time
from collections import deque
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from lociq.service.pacing import known_limit
from lociq.transport.mqtt.broker import Broker
from tests.support.centrals import join
from tests.support.crowd import Crowd, split_packets
from tests.support.fleet import small_model

PUBLISH, SUBSCRIBE = 3, 8


class StrictRelay(BaseRequestHandler):
    def handle(self):
        self._published, unread = deque(maxlen=101), b""
        with socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker:
            other = {broker: self.request, self.request: broker}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                if source is self.request:
                    packets, unread = split_packets(unread + data)
                    if not all(self._is_allowed(*packet) for packet in packets):
                        self.server.refusals += 1
                        return
                other[source].sendall(data)

    def _is_allowed(self, kind, body):
        if kind == PUBLISH:
            self._published.append(time.monotonic())
            # Half a second, since a loaded machine may hold the relay up.
            return len(self._published) <= 100 or self._published[0] < time.monotonic() - 0.5
        return kind != SUBSCRIBE or body.count(b"lq/") <= 8


@pytest.fixture
def relay(mosquitto):
    with ThreadingTCPServer(("127.0.0.1", 0), StrictRelay) as server:
        server.broker_port, server.refusals = mosquitto.port, 0
        server.daemon_threads, server.block_on_close = True, False
        server.url = f"mqtt://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("flags", "refusals"), [(["--publish-rate=100"], 0), ([], 2)])
def test_the_central_keeps_to_a_limit_that_it_is_told_or_meets(
    centrals, mosquitto, relay, flags, refusals
):
    central = centrals.start("fleet.db", "--home-assistant", "--broker", relay.url, *flags)
    with Crowd(mosquitto.port, small_model(), 80) as crowd:
        join(crowd, central)
    assert relay.refusals == refusals


def test_aws_iot_is_known_by_its_name():
    assert known_limit(Broker("a1-ats.iot.eu-west-1.amazonaws.com", 8883)) == 100
    assert known_limit(Broker("ec2-1.compute.amazonaws.com", 8883)) is None
