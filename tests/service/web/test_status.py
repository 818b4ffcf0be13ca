import json
import re
import socket
import subprocess

from lociq.budget.limit import Budget
from lociq.cli.http_options import TOKEN_VARIABLE
from tests.support.fleet import small_model
from tests.support.web import HOSTILE, Recorder, another_site, renamed_model, speak, vanish


def test_the_overview_puts_trouble_first_and_keeps_names_on_their_line(serve, lociq):
    recorder = Recorder(
        headline="all quiet", warnings=["the readings drift"], label_requests=[{"subject": "a"}]
    )
    site = serve(model=renamed_model(HOSTILE), plugins=[recorder], budget=Budget.parse("1GB/month"))
    for device in ("a", "b", "c"):
        site.do(speak, device, "pumping")
    site.do(vanish, "c")
    out = lociq("status", "--http", site.address.url, "--limit", 2).out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert {"devices 3: live (2), offline (1)", "recorder all quiet"} < set(lines)
    assert {"warning the readings drift", "and 1 more; see --limit and --search"} < set(lines)
    assert lines[-3].startswith(r"c offline unknown (was two\nlines\x1b[2J\u202e)")
    assert "wanted labels for a (1)" in lines
    assert "of 1GB this month" in out
    found = json.loads(lociq("status", "--http", site.address.port, "--json", "--search", "c").out)
    assert (found["fleet"]["silent"], found["subjects"]["total"]) == (1, 1)


def test_a_central_from_the_command_line_with_a_token(mosquitto, spawn, lociq, tmp_path):
    small_model().save(tmp_path / "m.model")
    (tmp_path / "token").write_text("0123456789abcdef\r\n")
    token = "--http-token-file", "token"
    words = "m.model", "--broker", mosquitto.url, "--http", 0, *token
    central = spawn("central", *words, stderr=subprocess.PIPE)
    url = next(found[0] for line in central.stderr if (found := re.search(r"http://\S+", line)))
    assert "devices   0: none" in lociq("status", "--http", url, *token).out
    refused = lociq("status", "--http", url)
    assert (refused.status, TOKEN_VARIABLE in refused.err) == (1, True)
    central.terminate()
    assert central.wait(60) == 0


def test_no_central_is_one_line(lociq):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "no central answers" in lociq("status", "--http", deaf.getsockname()[1]).err
    for content in ("<p>hello</p>", "[]", "{}"):
        with another_site(content) as port:
            assert "is no lociq central" in lociq("status", "--http", port).err
