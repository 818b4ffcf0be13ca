"""`lociq secure --join`, beside the clients of a real mosquitto that is already in use."""

import getpass
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from lociq.deploy import mosquitto
from lociq.transport.mqtt.broker import Broker
from tests.support.namespaces import Namespace
from tests.support.needs import program
from tests.support.processes import eventually, free_port
from tests.support.secured import Peer, broker_in

PASSWORDS = "allow_anonymous false\npassword_file {etc}/passwd\n"
LISTENER = "listener {port} 127.0.0.1\n"
INCLUDE = "include_dir {etc}/conf.d\n"
IN_USE = {
    "passwords in conf.d": (INCLUDE, LISTENER + PASSWORDS),
    "passwords before their listener": (INCLUDE, PASSWORDS + LISTENER.strip()),
    "passwords after the include": (INCLUDE + PASSWORDS, LISTENER),
    "passwords and an ACL, no conf.d": (PASSWORDS + LISTENER + "acl_file {etc}/acl\r\n", None),
    "passwords on the default listener": (
        "port {port}\nbind_address 127.0.0.1\n" + INCLUDE,
        PASSWORDS,
    ),
    "passwords, already per listener": (
        "per_listener_settings true\n" + INCLUDE,
        LISTENER + PASSWORDS,
    ),
    "anonymous": (INCLUDE, LISTENER + "allow_anonymous true\n"),
    "anonymous, said first": (
        "allow_anonymous true\nper_listener_settings false\n" + INCLUDE,
        LISTENER,
    ),
}


class HomeBroker(ExitStack):
    def __init__(self, lociq, main, included):
        super().__init__()
        self.etc, self.port, self._lociq = Path("etc").absolute(), free_port(), lociq
        self.conf, self._log = self.etc / "mosquitto.conf", self.etc / "log"
        self.etc.mkdir()
        (self.etc / "passwd").write_text(f"home:{mosquitto.hashed('secret')}\n")
        (self.etc / "acl").write_text("user home\ntopic readwrite lamp/#\n")
        start = f"user {getpass.getuser()}\npid_file {self.etc}/pid\n"
        self.conf.write_text(start + main.format(etc=self.etc, port=self.port))
        if included is not None:
            (self.etc / "conf.d").mkdir()
            (self.etc / "conf.d/my.conf").write_text(included.format(etc=self.etc, port=self.port))

    def join(self, fleet, *flags):
        place = ("--host", "127.0.0.1", "--bind", "127.0.0.1", "--port", free_port())
        return self._lociq("secure", fleet, *place, "--device", "a", "--join", self.conf, *flags)

    def restart(self):
        self.close()
        with self._log.open("w") as log:
            process = subprocess.Popen([program("mosquitto"), "-c", self.conf], stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        eventually(lambda: " running\n" in self._log.read_text() or process.poll() is not None)
        assert process.poll() is None, self._log.read_text()

    def peer(self, broker):
        peer = Peer(broker, f"peer-{free_port()}")
        self.callback(peer.close)
        return peer

    def account(self, fleet, name):
        return self.peer(broker_in(Path(fleet, "clients", name, "settings.toml")))

    def rights(self):
        """What its own clients may do: be let in, and hear themselves on two topics."""
        rights = []
        for login in ((), ("home", "secret"), ("home", "wrong")):
            peer = self.peer(Broker("127.0.0.1", self.port, False, *login))
            if peer.accepted:
                assert peer.subscribe("#") and peer.publish("lamp/1") and peer.publish("door")
                assert peer.catch_up()
            rights.append((peer.accepted, peer.heard))
        return rights

    def fleet_works(self, fleet, prefix="lq"):
        central, device = self.account(fleet, "central"), self.account(fleet, "a")
        central.subscribe("#")
        device.publish(f"{prefix}/0/a")
        device.publish(f"{prefix}/0/b")
        return central.catch_up() and central.heard == [f"{prefix}/0/a"]


@pytest.fixture
def home(lociq):
    with ExitStack() as stack:
        yield lambda *texts: stack.enter_context(HomeBroker(lociq, *texts))


def files_under(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("setup", IN_USE)
def test_its_clients_keep_exactly_their_rights(home, setup):
    broker = home(*IN_USE[setup])
    broker.restart()
    rights, originals = broker.rights(), files_under("etc")
    assert any(heard for _, heard in rights)
    assert broker.join("fleet").status == 0
    broker.restart()
    assert broker.rights() == rights and broker.fleet_works("fleet")
    for path in (path for path in originals if path.suffix == ".conf"):
        backup = Path(f"{path}.before-lociq")
        assert (backup if backup.exists() else path).read_bytes() == originals[path]
    conf = Path("etc/conf.d/lociq/lq.conf").read_text()
    named = [Path(word) for word in conf.split("\n", 1)[1].split() if word.startswith("/")]
    named = [path for path in named if path.suffix != ".so"]
    assert named and all(path.is_relative_to(broker.etc / "conf.d") for path in named)


def test_two_fleets_with_the_same_names_share_a_broker(home, lociq):
    broker = home(*IN_USE["passwords before their listener"])
    broker.restart()
    rights = broker.rights()
    assert broker.join("one").status == 0
    own = broker.conf.read_bytes()
    assert broker.join("two", "--prefix", "plant", "--certificates").status == 0
    assert broker.conf.read_bytes() == own
    broker.restart()
    assert broker.fleet_works("one") and broker.fleet_works("two", "plant")
    peers = [broker.account(fleet, name) for fleet in ("one", "two") for name in ("central", "a")]
    assert all(peer.catch_up() for peer in peers)

    assert "was reloaded" in lociq("secure", "one", "--device", "b").out
    eventually(lambda: broker.account("one", "b").accepted)
    assert all(peer.catch_up() for peer in peers) and broker.rights() == rights


@pytest.mark.parametrize("flags", [[], ["--certificates"]])
def test_revoking_cuts_the_connection_and_tells_the_central(home, lociq, flags, monkeypatch):
    broker = home(*IN_USE["anonymous"])
    broker.join("fleet", *flags)
    broker.restart()
    central, stolen = broker.account("fleet", "central"), broker.account("fleet", "a")
    central.subscribe("#")

    def restart(_):
        assert eventually(lambda: central.catch_up() and central.heard) == ["lq/revoked/a"]
        broker.restart()
        return True

    monkeypatch.setattr("lociq.deploy.joined_broker.JoinedBroker.restart", restart)
    outcome = lociq("secure", "fleet", "--revoke", "a")
    assert outcome.status == 0 and ("was restarted" if flags else "was reloaded") in outcome.out
    if not flags:
        assert eventually(lambda: central.catch_up() and central.heard) == ["lq/revoked/a"]
        assert not stolen.catch_up()


def test_a_fresh_mosquitto_keeps_its_local_clients_away_from_the_devices_topics(home):
    inside = Namespace("127.0.0.1")  # where port 1883 is free
    with inside.entered():
        broker = home(INCLUDE, "")
        broker.port = 1883
        broker.restart()
        rights = broker.rights()
        broker.join("fleet")
        broker.restart()
        assert broker.rights() == rights and broker.fleet_works("fleet")
        central = broker.account("fleet", "central")
        central.subscribe("#")
        for login in ((), ("home", "secret")):
            local = broker.peer(Broker("127.0.0.1", 1883, False, *login))
            assert all(map(local.publish, ("lq/0/a", "lq/to/a", "lq/revoked/a", "lq/label/a")))
        assert central.catch_up() and central.heard == ["lq/label/a"] * 2
    os.close(inside.descriptor)


def test_a_fleet_that_was_linked_by_hand_can_join(home, lociq):
    broker = home(INCLUDE, "")
    lociq("secure", "fleet", "--host", "127.0.0.1", "--bind", "127.0.0.1", "--port", free_port())
    Path("etc/conf.d/lociq.conf").symlink_to(Path("fleet/broker/lociq.conf").absolute())
    assert lociq("secure", "fleet", "--device", "a", "--join", broker.conf).status == 0
    assert {path.name for path in Path("etc").glob("conf.d/**/*.conf")} == {"lq.conf", "my.conf"}
    broker.restart()
    assert broker.fleet_works("fleet")


def test_a_clash_is_refused_and_changes_nothing(home):
    broker = home(INCLUDE, LISTENER + "listener 1 127.0.0.1\nplugin x.so\n")
    before = files_under(".")
    assert "choose another --port" in broker.join("fleet", "--port", broker.port).err
    assert "one plugin for several listeners" in broker.join("fleet").err
    assert files_under(".") == before
    Path("etc/conf.d/my.conf").write_text("listener 1 127.0.0.1\n")
    assert broker.join("fleet").status == 0
    assert "belongs to another fleet" in broker.join("second").err
    assert not Path("second").exists()


DROPPED_IN_3 = re.compile("^(password_file|acl_file|per_listener_settings) ", re.MULTILINE)


def test_mosquitto_3_gets_none_of_the_options_that_it_has_dropped(home, lociq, monkeypatch):
    for path in ("usr/bin/mosquitto", "usr/lib/mosquitto_acl_file.so"):
        Path(path).parent.mkdir(parents=True)
        Path(path).write_text("#!/bin/sh\necho mosquitto version 3.0.0\n")
        Path(path).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}/usr/bin:{os.environ['PATH']}")
    assert home(INCLUDE, "").join("fleet").status == 0
    assert lociq("secure", "alone", "--host", "127.0.0.1").status == 0
    texts = {path.name: path.read_text() for path in Path().rglob("*.conf")}
    assert not any(map(DROPPED_IN_3.search, texts.values()))
    assert [texts[name].count("plugin_use") for name in ("lq.conf", "lociq.conf")] == [2, 2]
    Path("usr/lib/mosquitto_acl_file.so").unlink()
    assert "mosquitto_acl_file.so" in lociq("secure", "alone").err


def test_a_fleet_moves_to_plug_ins_once_the_broker_needs_no_old_option(home, lociq, monkeypatch):
    if not mosquitto.installed_plugins():
        pytest.skip("this needs mosquitto 2.1 or later")
    inside = Namespace("127.0.0.1")
    with inside.entered():
        broker = home(INCLUDE, "")
        broker.port = 1883
        with monkeypatch.context() as older:
            older.setattr(mosquitto, "installed_plugins", lambda: None)
            broker.join("fleet")
        broker.restart()
        rights = broker.rights()
        broker.conf.write_text(broker.conf.read_text().replace("per_listener_settings true", ""))
        assert "restart mosquitto" in lociq("secure", "fleet").out
        assert not any(
            DROPPED_IN_3.search(path.read_text()) for path in Path("etc").rglob("*.conf")
        )
        broker.restart()
        assert broker.rights() == rights and broker.fleet_works("fleet")
    os.close(inside.descriptor)
