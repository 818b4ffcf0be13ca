"""Real processes for tests: mosquitto and the `lociq` command, on loopback."""

import socket
import subprocess
import sys
import time

from tests.support.needs import program

LOCIQ = [sys.executable, "-m", "lociq.cli"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, timeout_s=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return value


def listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Mosquitto:
    def __init__(self, folder, host="127.0.0.1", websockets=False):
        self.host, self.port = host, free_port()
        self.url = f"{'ws' if websockets else 'mqtt'}://{host}:{self.port}"
        listener = f"listener {self.port} {host}\n"
        if websockets:  # mosquitto 2.0 does not start with such a listener alone
            listener += (
                f"protocol websockets\nsocket_domain ipv4\nlistener {free_port()} 127.0.0.1\n"
            )
        self._config = folder / "mosquitto.conf"
        self._config.write_text(f"{listener}allow_anonymous true\nset_tcp_nodelay true\n")
        self.start()

    def start(self):
        command = [program("mosquitto"), "-c", self._config]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        eventually(lambda: listening(self.port, self.host))

    def kill(self):
        self._process.kill()
        self._process.wait()
