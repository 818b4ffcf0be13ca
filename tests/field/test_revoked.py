"""A CoAP device leaves no will, so the gateway has to say that its key is gone."""

from lociq.transport.coap.keys import load_revoked
from tests.support.fleet import feed


def test_a_revoked_coap_device_is_offline_even_if_the_gateway_was_down(open_site):
    site = open_site("--link", "coap")
    gateway, agents = site.gateway(), {}
    site.central()
    for name in "ab":
        agents[name] = site.agent(name)
        feed(agents[name], "idle")
        site.states.wait_for(name, state="idle", status="live")
    revoked = {"status": "offline", "problem": "its credentials were revoked"}

    site.broker.secure("--revoke", "a")
    site.states.wait_for("a", **revoked)

    gateway.kill()
    gateway.wait()
    site.broker.secure("--revoke", "b")
    site.gateway()
    site.states.wait_for("b", **revoked)

    site.broker.secure("--device", "a", "--link", "coap")
    assert load_revoked(site.broker.folder / "coap-devices.json") == ["b"]
    agents["a"].kill()
    agents["a"].wait()
    feed(site.agent("a"), "pumping")
    site.states.wait_for("a", state="pumping", status="live", problem=None)
