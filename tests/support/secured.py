"""A real mosquitto under the configuration that `lociq secure` writes."""

import argparse
import getpass
import queue
import signal
import subprocess

from lociq.cli import settings
from lociq.cli.broker_options import add_broker_arguments, link_address_from
from lociq.cli.main import main
from tests.support.needs import program
from tests.support.paho_client import paho_client
from tests.support.processes import eventually, free_port


def broker_in(settings_file):
    parser = argparse.ArgumentParser()
    add_broker_arguments(parser)
    for flag in ("--id", "--listen", "--gateway-key", "--device-list"):
        parser.add_argument(flag)
    words = ["--settings", str(settings_file)]
    settings.apply(parser, words)
    return link_address_from(parser.parse_args(words))


class SecuredBroker:
    def __init__(self, folder, *flags, host="127.0.0.1"):
        self.folder, self.host, self.port = folder / "fleet", host, free_port()
        self._config, self._log, self._peers = folder / "secured.conf", folder / "secured.log", []
        self.secure(
            "--host", host, "--bind", host, "--port", self.port, "--coap-port", free_port(), *flags
        )
        self.start()

    def secure(self, *flags):
        assert main(["secure", str(self.folder), *map(str, flags)]) == 0

    def settings(self, name):
        return self.folder / "clients" / name / "settings.toml"

    def broker(self, name):
        return broker_in(self.settings(name))

    def peer(self, account, client_id="test"):
        """Connect as an account, given by its name or as a Broker."""
        broker = self.broker(account) if isinstance(account, str) else account
        self._peers.append(Peer(broker, client_id))
        return self._peers[-1]

    def log(self):
        return self._log.read_text()

    def reload(self):
        reloads = self._log.read_text().count("Reloading config")
        self._process.send_signal(signal.SIGHUP)
        eventually(lambda: self._log.read_text().count("Reloading config") > reloads)

    def restart(self):
        self.kill()
        self.start()

    def kill(self):
        self._process.kill()
        self._process.wait()
        while self._peers:
            self._peers.pop().close()

    def start(self):
        text = (self.folder / "broker/lociq.conf").read_text()
        # No other user can enter a test's folder.
        self._config.write_text(f"{text}user {getpass.getuser()}\n")
        with self._log.open("w") as log:
            self._process = subprocess.Popen([program("mosquitto"), "-c", self._config], stderr=log)
        eventually(
            lambda: " running\n" in self._log.read_text() or self._process.poll() is not None
        )
        assert self._process.poll() is None, self._log.read_text()


class Peer:
    """A client whose every call waits for the broker's answer."""

    def __init__(self, broker, client_id):
        self.heard = []
        self._answers = queue.SimpleQueue()
        self._client = client = paho_client(broker, client_id)
        client.on_connect = lambda _c, _d, _f, code, _p: self._answers.put(not code.is_failure)
        client.on_subscribe = client.on_publish = lambda *_: self._answers.put(True)
        client.on_message = lambda _c, _d, message: self.heard.append(message.topic)
        try:
            client.connect(broker.host, broker.port)
        except OSError:
            self.accepted = False
        else:
            self.accepted = self._answer()

    def subscribe(self, topic):
        self._client.subscribe(topic)
        return self._answer()

    def publish(self, topic):
        self._client.publish(topic, b"x", qos=1)
        return self._answer()

    def catch_up(self):
        """Return whether it is still connected. All that was sent to it before is then heard."""
        return self.subscribe("nothing")

    def close(self):
        if link := self._client.socket():
            link.close()

    def _answer(self):
        eventually(lambda: self._client.loop(0.05) or not self._answers.empty())
        return not self._answers.empty() and self._answers.get()
