"""Which sources a site takes on."""

from tests.fleet.test_sites import Hall


def test_a_machine_whose_input_fails_before_its_first_reading_shows_its_problem():
    hall = Hall()
    hall.run({"a": "idle"})
    hall.site.set_available("mill", False, "its microphone gives no WAV", hall.now)
    hall.run({"a": "idle"})
    assert hall.report("hall.mill").problem == "its microphone gives no WAV"
    assert hall.shown("hall.mill")[1] is None
    hall.site.set_available("mill", True, "", hall.now)
    hall.run({"a": "idle", "mill": "pumping"})
    assert hall.shown("hall.mill") == ("live", "pumping")
