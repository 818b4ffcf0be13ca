import socket

import pytest

from lociq.cli.http_options import TOKEN_VARIABLE
from lociq.common.errors import LociqError
from lociq.service.web.address import Address
from lociq.service.web.listener import listening
from tests.support.web import TOKEN, Recorder, speak

LABEL = {"subject": "p", "state": "idle"}


@pytest.mark.parametrize(
    ("text", "address", "is_loopback"),
    [
        ("8080", ("127.0.0.1", 8080), True),
        (":8080", ("127.0.0.1", 8080), True),
        ("http://localhost:80/", ("localhost", 80), True),
        ("[::1]:1", ("::1", 1), True),
        ("0.0.0.0:1", ("0.0.0.0", 1), False),
        ("127.0.0.1.example:1", ("127.0.0.1.example", 1), False),
    ],
)
def test_addresses(text, address, is_loopback):
    assert (Address.parse(text), Address.parse(text).is_loopback) == (address, is_loopback)


@pytest.mark.parametrize("text", ["", "host", "99999", "host:1/path", "[:1", "https://host:1"])
def test_what_is_no_address(text):
    with pytest.raises(LociqError, match="is no address"):
        Address.parse(text)


@pytest.mark.parametrize(("token", "reason"), [("", "needs a token"), ("short", "at least 16")])
def test_beyond_loopback_nothing_is_bound_without_a_good_token(lociq, monkeypatch, token, reason):
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    # Should the token pass, the empty --db ends it before it opens any socket.
    refused = lociq("central", "--broker", "mqtt://localhost", "--db", "", "--http", "0.0.0.0:0")
    assert refused.status == 1 and reason in refused.err


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = Address(*taken.getsockname())
        with pytest.raises(LociqError, match="already in use"), listening(None, address):
            pass


def test_with_a_token_every_path_needs_it(serve):
    http = serve(token=TOKEN).http
    for path in ("", "static/main.js", "health", "metrics", "openapi.json", "api/v1/fleet"):
        for wrong in ("", f"Bearer {TOKEN}0", "Bearer", "Basic ?", TOKEN, b"Bearer \xe9"):
            assert http.get(path, headers={"authorization": wrong}).status_code == 401
        assert http.get(path, headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert http.get(path, auth=("anyone", TOKEN)).status_code == 200
    assert http.get("openapi.json", auth=("", TOKEN)).json()["components"]["securitySchemes"]


def test_without_a_token_only_a_loopback_name_is_served(serve):
    http = serve().http
    hosts = {"localhost:1": 200, "[::1]:1": 200, "site.example": 403, "[": 403, "": 403}
    assert {host: http.get("health", headers={"host": host}).status_code for host in hosts} == hosts


@pytest.mark.parametrize("token", ["", TOKEN])
def test_another_site_cannot_act_even_if_the_browser_adds_the_token(serve, token):
    site = serve(plugins=[recorder := Recorder()], token=token)
    site.do(speak, "p", "idle")

    def post(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return site.http.post("api/v1/labels", json=LABEL, headers=headers, auth=("", token))

    for origin in ("http://site.example", "null", "http://127.0.0.1:1"):
        assert post(origin=origin).status_code == 403
    for relation in ("cross-site", "same-site"):
        assert post(sec_fetch_site=relation).status_code == 403
    assert post(content_type="text/plain").status_code == 415
    assert recorder.labels == []
    assert post(origin=site.address.url.removesuffix("/")).status_code == 200


def test_a_link_from_another_site_opens_the_page_and_nothing_else(serve):
    http, link = serve().http, {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert http.get("", headers=link).status_code == 200
    assert http.get("api/v1/fleet", headers=link).status_code == 403
    assert http.get("", headers=link | {"sec-fetch-dest": "iframe"}).status_code == 403


def test_bodies_are_bounded_and_only_the_pages_files_are_served(serve):
    site = serve()
    assert site.post("labels", subject="p" * 200_000).status_code == 413
    assert site.http.post("api/v1/labels", content=iter([b"{}"])).status_code == 413
    assert site.http.get("static/%2e%2e/app.py").status_code == 404
