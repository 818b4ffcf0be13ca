"""Two private network namespaces, joined by a link that is metered, and can be made bad."""

import ctypes
import fcntl
import os
import random
import select
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager

from tests.support.needs import missing, program

_CLONE_NEWNET = 0x40000000
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_LIBC = ctypes.CDLL(None)


class Namespace:
    def __init__(self, address):
        self.address = address
        with _returning():
            if _LIBC.unshare(_CLONE_NEWNET):
                missing("making a network namespace needs root")
            self.descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.run("ip link set lo up")

    @contextmanager
    def entered(self):
        """The sockets, threads and processes that this thread makes meanwhile live inside."""
        with _returning():
            assert _LIBC.setns(self.descriptor, _CLONE_NEWNET) == 0
            yield

    def run(self, command):
        name, *words = command.split()
        with self.entered():
            return subprocess.check_output([program(name), *words], text=True)

    def dropped_packets(self):
        return int(self.run("nft list table netdev loss").split("counter packets")[1].split()[0])

    def ip_bytes(self):
        """Both ways over the radio, as the kernel counts them."""
        return int(self.run("nft list counter ip bill radio").split("bytes")[1].split()[0])

    def ip_packets(self):
        return int(self.run("nft list counter ip bill radio").split("packets")[1].split()[0])

    def drop_idle_flows(self, limit_s, verdict="drop"):
        """As a carrier's NAT does, forget a flow that was silent for `limit_s`. Only the device can
        open one, by a SYN or a datagram. A forgotten connection's packets meet `verdict`."""
        self.run("nft add table ip nat")
        kind = f"type inet_service ; flags dynamic,timeout ; timeout {round(1000 * limit_s)}ms ;"
        self.run(f"nft add set ip nat flows {{ {kind} }}")
        for hook, way, port in (("input", "iif", "sport"), ("output", "oif", "dport")):
            self.run(f"nft add chain ip nat {hook} {{ type filter hook {hook} priority 0 ; }}")
            rule = f"nft add rule ip nat {hook} {way} radio"
            keep = f"update @flows {{ th {port} }} accept"
            if hook == "input":
                self.run(f"{rule} tcp flags syn {keep}")
                self.run(f"{rule} ip protocol udp {keep}")
                self.run(f"{rule} tcp {port} != @flows {verdict}")
            else:
                self.run(f"{rule} tcp flags rst accept")
            self.run(f"{rule} th {port} @flows {keep}")
            self.run(f"{rule} ip protocol {{ tcp, udp }} drop")

    @contextmanager
    def deaf(self, verdict="drop"):
        """Meanwhile all that comes over the radio meets `verdict`."""
        self.run("nft add table ip outage")
        self.run("nft add chain ip outage in { type filter hook input priority 0 ; }")
        self.run(f"nft add rule ip outage in iif radio {verdict}")
        yield
        self.run("nft delete table ip outage")


@contextmanager
def metered_link():
    """Yield the server's end and the device's."""
    near, far = Namespace("192.0.2.1"), Namespace("192.0.2.2")
    try:
        peer = f"/proc/{os.getpid()}/fd/{far.descriptor}"
        near.run(f"ip link add radio type veth peer name radio netns {peer}")
        _bring_up(near, far)
        yield near, far
    finally:
        os.close(near.descriptor)
        os.close(far.descriptor)


@contextmanager
def bad_link(rate, loss_percent):
    """Each end limits what it sends, and loses some of what it receives."""
    with metered_link() as ends:
        for end in ends:
            end.run(f"tc qdisc add dev radio root tbf rate {rate} burst 1600 latency 2s")
            end.run("nft add table netdev loss")
            hook = "{ type filter hook ingress device radio priority 0 ; }"
            end.run(f"nft add chain netdev loss in {hook}")
            rule = f"meta protocol ip numgen random mod 100 < {loss_percent} counter drop"
            end.run(f"nft add rule netdev loss in {rule}")
        yield ends


@contextmanager
def slow_link(round_trip_s, loss, seed=0):
    """A metered link whose IP packets a thread delays, and loses at this rate each way."""
    ends, rng, in_flight = (
        (Namespace("192.0.2.1"), Namespace("192.0.2.2")),
        random.Random(seed),
        deque(),
    )
    stopping, tunnels = threading.Event(), []

    def carry():
        while not stopping.is_set():
            for tunnel in select.select(tunnels, [], [], 0.01)[0]:
                packet, other = os.read(tunnel, 2048), tunnels[tunnel == tunnels[0]]
                if packet[0] >> 4 == 4 and rng.random() >= loss:
                    in_flight.append((time.monotonic() + round_trip_s / 2, other, packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                os.write(*in_flight.popleft()[1:])

    with ExitStack() as stack:
        for end in ends:
            stack.callback(os.close, end.descriptor)
            with end.entered():
                tunnels.append(os.open("/dev/net/tun", os.O_RDWR))
            stack.callback(os.close, tunnels[-1])
            fcntl.ioctl(tunnels[-1], _TUNSETIFF, struct.pack("16sH", b"radio", _TUN_WITHOUT_HEADER))
        _bring_up(*ends)
        (thread := threading.Thread(target=carry)).start()
        stack.callback(thread.join)
        stack.callback(stopping.set)
        yield ends


def _bring_up(near, far):
    for end in (near, far):
        end.run(f"ip address add {end.address}/24 dev radio")
        end.run("ip link set radio gso_max_segs 1 up")  # each packet has its own headers
    far.run("nft add table ip bill")
    far.run("nft add counter ip bill radio")
    for hook, way in (("prerouting", "iif"), ("postrouting", "oif")):
        far.run(f"nft add chain ip bill {hook} {{ type filter hook {hook} priority 0 ; }}")
        far.run(f"nft add rule ip bill {hook} {way} radio counter name radio")


@contextmanager
def _returning():
    home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        yield
    finally:
        _LIBC.setns(home, _CLONE_NEWNET)
        os.close(home)
