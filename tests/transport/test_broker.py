import socket
from contextlib import closing
from pathlib import Path

import pytest

from lociq.common.errors import LociqError
from lociq.transport.mqtt.broker import Broker, read_password
from lociq.transport.mqtt.dialler import Dialler


@pytest.mark.parametrize(
    ("url", "broker"),
    [
        ("mqtt://pi.local", Broker("pi.local", 1883)),
        (" MQTTS://Broker.example/ ", Broker("broker.example", 8883, tls=True)),
        ("mqtt://me%40home@[::1]:99", Broker("::1", 99, username="me@home")),
    ],
)
def test_urls(url, broker):
    assert Broker.parse(url) == broker
    assert Broker.parse(str(broker)).host == broker.host


@pytest.mark.parametrize(
    "url",
    [
        *("host", "host:1883", "http://host", "mqtt://", "mqtt://host:port", "mqtt://host:0"),
        *("mqtt://host:70000", "mqtt://host/topic", "mqtt://a..b", "mqtt://[::1"),
        *("mqtt://me:hunter2@host", "mqtt://me:hunter2@host:x", "me:hunter2@host"),
    ],
)
def test_a_bad_url_is_refused_without_repeating_a_password(url):
    with pytest.raises(LociqError) as caught:
        Broker.parse(url)
    assert "hunter2" not in str(caught.value)


def test_a_password_is_read_as_an_editor_saved_it_and_never_shown():
    Path("password").write_bytes(b"\xef\xbb\xbfhunter 2\r\n")
    broker = Broker("host", 1, username="me", password=read_password(Path("password")))
    assert broker.password == "hunter 2"
    assert "hunter" not in f"{broker} {broker!r}"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ca_file": Path("junk")}, "use mqtts"),
        ({"tls": True, "ca_file": Path("junk")}, "no PEM certificate"),
        ({"tls": True, "cert_file": Path("junk")}, "unencrypted key"),
        ({"tls": True, "key_file": Path("junk")}, "--cert-file"),
        ({"password": "x"}, "--username"),
    ],
)
def test_credentials_that_cannot_work_are_refused_at_once(fields, cause):
    Path("junk").write_text("junk")
    with pytest.raises(LociqError, match=cause):
        Broker("host", 1, **fields).tls_context()


def test_a_stream_sends_without_delay(mosquitto):
    with closing(Dialler(Broker.parse(mosquitto.url), {}).stream()) as stream:
        stream.open()
        assert stream.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
