"""`lociq secure`, judged by what a real mosquitto lets each account do."""

import ssl
import subprocess
from dataclasses import replace

import pytest

from lociq.protocol.topics import Topics
from tests.support.needs import program
from tests.support.paho_client import paho_client
from tests.support.secured import SecuredBroker

TOPICS = Topics()
OF_A = [TOPICS.uplink("a"), TOPICS.uplink("a", group="hall")]
TO_A = [TOPICS.downlink("a"), TOPICS.roll_call(3)]
FOR_OPERATORS = [f"lq/{level}/a" for level in ("state", "status", "verdict", "ask", "receipt")]
FOR_OPERATORS += ["lq/alerts", "homeassistant/sensor/a/config"]
OF_OPERATORS = ["lq/label/a", "lq/context/a"]
EVERYTHING = [
    *OF_A,
    *TO_A,
    *FOR_OPERATORS,
    *OF_OPERATORS,
    "lq/work/0123abcd/central",
    TOPICS.uplink("b"),
    TOPICS.uplink("operator"),
    TOPICS.downlink("b"),
    "lq/all/a/a",
    TOPICS.uplink("a.b"),
    TOPICS.downlink("a.b"),
    "lq/revoked/a",
]


@pytest.fixture(params=["passwords", "certificates"])
def fleet(request, tmp_path):
    flags = ["--certificates"] if request.param == "certificates" else []
    broker = SecuredBroker(tmp_path, "--device", "a", "b", *flags)
    yield broker
    broker.kill()


@pytest.mark.parametrize(("account", "allowed"), [("a", OF_A), ("operator", OF_OPERATORS)])
def test_an_account_writes_only_its_own_topics(fleet, account, allowed):
    central, writer = fleet.peer("central"), fleet.peer(account)
    central.subscribe("#")
    assert all(writer.publish(topic) for topic in EVERYTHING)
    assert central.catch_up()
    assert central.heard == allowed


@pytest.mark.parametrize(("account", "allowed"), [("a", TO_A), ("operator", FOR_OPERATORS)])
def test_an_account_reads_only_its_own_topics(fleet, account, allowed):
    central, reader = fleet.peer("central"), fleet.peer(account)
    reader.subscribe("#")
    assert all(central.publish(topic) for topic in EVERYTHING)
    assert reader.catch_up()
    assert reader.heard == allowed


def test_a_gateway_has_the_rights_of_devices_and_no_more(fleet):
    fleet.secure("--device", "c", "--link", "coap")
    fleet.reload()
    central, gateway = fleet.peer("central"), fleet.peer("gateway")
    assert central.subscribe("#") and gateway.subscribe("#")
    assert all(gateway.publish(topic) for topic in EVERYTHING) and central.catch_up()
    uplinks = [topic for topic in EVERYTHING if TOPICS.parse(topic)[0]]
    assert central.heard == [*uplinks, "lq/revoked/a"]
    assert all(central.publish(topic) for topic in EVERYTHING) and gateway.catch_up()
    assert gateway.heard == [TOPICS.downlink(name) for name in ("a", "b", "a.b")]


def test_a_device_of_another_prefix_has_the_same_rights_under_its_longer_login(tmp_path):
    fleet = SecuredBroker(tmp_path, "--device", "a", "b", "--prefix", "plant")
    try:
        central, device = fleet.peer("central"), fleet.peer("a")
        assert central.subscribe("#") and device.subscribe("#")
        everything = [topic.replace("lq/", "plant/") for topic in EVERYTHING]
        assert all(device.publish(topic) for topic in everything) and central.catch_up()
        assert central.heard == everything[:2]
        assert all(central.publish(topic) for topic in everything) and device.catch_up()
        assert device.heard == everything[2:4]
    finally:
        fleet.kill()


def test_an_id_with_a_dot_has_no_right_of_the_site_that_it_begins_with(fleet):
    fleet.secure("--device", "a.b")
    fleet.reload()
    central, device = fleet.peer("central"), fleet.peer("a.b")
    assert central.subscribe("#") and device.subscribe("#")
    assert all(device.publish(topic) for topic in EVERYTHING) and central.catch_up()
    assert central.heard == [TOPICS.uplink("a.b")]
    assert all(central.publish(topic) for topic in EVERYTHING) and device.catch_up()
    assert device.heard == [TOPICS.roll_call(3), TOPICS.downlink("a.b")]


def test_a_device_cannot_throw_another_off_by_its_client_id(fleet):
    victim = fleet.peer("b", client_id="lq-b")
    assert all(fleet.peer("a", client_id).accepted for client_id in ("lq-b", "b"))
    assert victim.catch_up()


def test_a_stranger_is_refused(fleet):
    own = fleet.broker("a")
    nameless = replace(own, username=None, password=None, cert_file=None, key_file=None)
    assert not fleet.peer(nameless).accepted
    assert not fleet.peer(replace(nameless, username="b", password=own.password or "x")).accepted
    assert not fleet.peer(replace(nameless, tls=False, ca_file=None)).accepted
    assert fleet.peer(own).accepted


def test_a_client_verifies_the_brokers_authority_and_name(fleet, lociq):
    lociq("secure", "other", "--host", "127.0.0.1")
    own = fleet.broker("a")
    for wrong in (replace(own, ca_file=fleet.folder.with_name("other") / "ca.crt"),
                  replace(own, ca_file=None), replace(own, host="localhost")):  # fmt: skip
        with pytest.raises(ssl.SSLCertVerificationError):
            paho_client(wrong, "a").connect(wrong.host, wrong.port)
    fleet.secure("--host", "localhost")
    fleet.restart()
    assert fleet.peer(replace(own, host="localhost")).accepted


def test_devices_are_added_without_disturbing_the_others(fleet):
    connected, old = fleet.peer("a"), fleet.broker("b")
    fleet.secure("--device", "b", "c")
    fleet.reload()
    assert fleet.peer("c").accepted
    assert fleet.peer(old).accepted
    assert connected.catch_up()


def test_revoked_credentials_stay_dead_when_the_id_is_used_again(fleet, tmp_path):
    fleet.settings("a").parent.rename(fleet.folder / "clients/stolen")
    fleet.secure("--revoke", "a", "--device", "a")
    fleet.restart()
    assert not fleet.peer("stolen").accepted
    assert fleet.peer("a").accepted


def test_a_reload_throws_off_a_revoked_password(tmp_path):
    fleet = SecuredBroker(tmp_path, "--device", "a")
    try:
        stolen = fleet.peer("a")
        fleet.secure("--revoke", "a")
        fleet.reload()
        assert not stolen.catch_up()
    finally:
        fleet.kill()


def test_secrets_are_private_and_never_printed(lociq, tmp_path):
    outcome = lociq("secure", "fleet", "--host", "broker.example", "--device", "a")
    password = (tmp_path / "fleet/clients/a/password").read_text().strip()
    files = [path for path in (tmp_path / "fleet").rglob("*") if path.is_file()]
    assert [path.name for path in files if path.stat().st_mode & 0o077] == ["ca.crt"]
    assert [path.name for path in files if password in path.read_text()] == ["password"]
    assert password not in outcome.out + outcome.err


def test_certificates_hold_before_a_time_sync_and_only_for_their_purpose(lociq):
    lociq("secure", "fleet", "--host", "broker.example", "--device", "a", "--certificates")

    def holds(certificate, purpose, at_s):
        command = [program("openssl"), "verify", "-x509_strict", "-CAfile", "fleet/ca.crt"]
        command += ["-purpose", purpose, "-attime", str(at_s), f"fleet/{certificate}"]
        return subprocess.run(command, capture_output=True).returncode == 0

    for at_s in (5, 4_000_000_000):
        assert holds("broker/server.crt", "sslserver", at_s)
        assert holds("clients/a/client.crt", "sslclient", at_s)
        assert not holds("clients/a/client.crt", "sslserver", at_s)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--device", "c", "../x"], "cannot be an account's name"),
        (["--device", "a\nuser central"], "cannot be an account's name"),
        (["--device", "central"], "another name"),
        (["--revoke", "a", "nobody"], "no account 'nobody'"),
        (["--host", "mqtts://x:8883"], "bare name"),
        (["--certificates"], "cut off its devices"),
        (["--prefix", "other"], "cut off its devices"),
        (["--device", "a", "--link", "coap"], "revoke it first"),
        (["--device", "c", "--join", "absent.conf"], "absent.conf"),
        (["--installers", "out"], "needs devices"),
        (["--devices-from", "fleet/ca.crt"], "cannot be an account's name"),
    ],
)
def test_a_mistake_changes_nothing(lociq, tmp_path, flags, cause):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    lociq("secure", "fleet", "--host", "broker.example", "--device", "a")
    before = contents()
    outcome = lociq("secure", "fleet", *flags)
    assert outcome.status == 1 and cause in outcome.err
    assert contents() == before


def test_a_folder_of_other_files_is_left_alone(lociq, tmp_path):
    (tmp_path / "ca.key").write_text("precious")
    assert "choose a new folder" in lociq("secure", ".", "--host", "x").err
    assert "needs --host" in lociq("secure", "new").err
    assert [path.name for path in tmp_path.iterdir()] == ["ca.key"]
