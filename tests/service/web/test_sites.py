"""A real site on the page: its machines together under their own names, and the link's bill."""

from playwright.sync_api import expect

from lociq.agent import Device
from lociq.budget.limit import Budget
from lociq.model.rules import parse_rules, simple_rules
from tests.support.processes import eventually
from tests.support.web import metrics

WATTS = {"Wäsche 2": 900, "Wäsche 10": 1, "dryer": 2000}
RULES = '[[alert]]\nname = "Gone"\nstatus = "offline"'


def test_a_site_has_one_bill_and_one_alert_and_its_machines_stand_together(
    serve, mosquitto, page, lociq
):
    def all_have_states():
        lone.feed({"power": 50})
        for name, watts in WATTS.items():
            hall.feed({"power": watts}, name)
        return sum(each["count"] for each in site.get("fleet")["states"]) == 4

    rules = parse_rules(simple_rules("power", 10))
    site = serve(model=rules, rules=RULES, device_cap=Budget.parse("5MB/month"))
    options = {"backend": "numpy"}
    with Device(mosquitto.url, "zz", **options) as lone:
        with Device(mosquitto.url, "hall", site=True, **options) as hall:
            eventually(all_have_states)
            page.goto(site.address.url)
            rows = page.locator("#subjects :is(.id, .site)")
            expect(rows).to_have_text(["zz", "hall", "hall.dryer", "Wäsche 2", "Wäsche 10"])
            expect(page.locator("#sites tbody")).to_contain_text("connected3 machines")
            expect(page.locator("#sites tbody")).to_contain_text("capped at 5MB/month")
            page.locator("#search").fill("wäsche")
            expect(page.locator("#subjects .id")).to_have_count(2)
            assert site.get("sites")["items"][0]["states"] == {"running": 2, "off": 1}

        page.locator("#search").fill("")
        expect(page.locator("#attention .item")).to_have_count(1)
        page.locator("#attention .severe").get_by_role("link", name="hall").click()
        expect(page.locator("#subjects .id")).to_have_count(3)
        expect(page.locator("#sites .pill")).to_have_text("offline")

        def bills():
            (link,) = site.get("sites")["items"]
            return link["period_bytes"], link["data_bytes"] + link["upkeep_bytes"]

        eventually(lambda: abs(bills()[0] - bills()[1]) <= 1)
        own, found = site.get("subjects/zz"), metrics(site)
        counted = sum(found["lociq_link_bytes_total", kind] for kind in ("data", "upkeep"))
        assert abs(counted - bills()[1] - own["data_bytes"] - own["upkeep_bytes"]) <= 2
        assert "hall: offline, 3 machines" in lociq("status", "--http", site.address.port).out
        card = page.locator("#sites")
        card.get_by_label("Why").fill("rewiring")
        card.get_by_role("button", name="Mute").click()
        expect(card).to_contain_text(": rewiring")
        assert site.get("fleet")["muted"] == 3
        assert "unmute its site, hall" in site.http.delete("api/v1/mutes/hall.dryer").text
        card.get_by_role("button", name="Unmute").click()
        expect(card.get_by_label("Why")).to_be_visible()
        assert site.get("fleet")["muted"] == 0
        site.http.delete("api/v1/subjects/hall").raise_for_status()
        eventually(lambda: site.get("fleet")["devices"] == 1)
