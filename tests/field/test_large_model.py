"""A model that is larger than any message that the broker takes."""

from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from lociq.model.model import Role
from tests.support.fleet import feed, small_model


@pytest.mark.parametrize(("link", "model_bytes"), [("mqtt", 1_100_000), ("coap", 200_000)])
@pytest.mark.slow
def test_it_travels_in_pieces(open_site, link, model_bytes):
    model = small_model()
    part = replace(model.roles[0].part, attachments={"ballast": Random(0).randbytes(model_bytes)})
    replace(model, roles=(Role("", part),)).save(Path("m.model"))
    site = open_site("--link", link)
    with (site.broker.folder / "broker/lociq.conf").open("a") as configuration:
        print("max_packet_size 131072", file=configuration)  # as at AWS IoT
    site.broker.restart()
    site.central()
    if link == "coap":
        site.gateway()
    feed(site.agent("a", "--state-dir", "a"), "idle")
    site.states.wait_for("a", state="idle", status="live")
    assert Path("a/model").read_bytes() == part.blob
    assert "oversize" not in Path("secured.log").read_text()
