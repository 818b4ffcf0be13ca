"""A few labels on one device correct that device alone."""

import numpy as np
import pytest

from lociq.common.errors import LociqError
from lociq.protocol import frames
from lociq.sim.pumps import TYPICAL
from tests.plugins.pumps import NOISE, Pumps

GAIN = np.array([1, 1, 1, 2.0, 1.06, 1.22])
"""It makes a sound pump look as if its bearing were worn."""


def mistaken():
    pumps = Pumps(2)
    pumps.gain["p0"] = GAIN
    pumps.run(20, "pumping")
    assert [pumps.shown(name)[1] for name in pumps.agents] == ["worn bearing", "pumping"]
    return pumps


def label_each_state(pumps):
    for state in TYPICAL:
        pumps.run(12, state, 4 * NOISE)
        pumps.label("p0", state, 7)


def state_of_a_sound_pump(pumps):
    pumps.run(20, "pumping")
    return pumps.shown("p0")[1]


def test_labels_calibrate_one_device_for_a_few_bytes_until_they_are_withdrawn():
    pumps = mistaken()
    downloads = len(pumps.downloads)
    label_each_state(pumps)
    assert state_of_a_sound_pump(pumps) == "pumping"
    assert max(len(frame.blob) for frame in pumps.sent(frames.Calibrate)) < 64
    assert len(pumps.downloads) == downloads and not pumps.calibrator.status("p1")

    pumps.restart_with_plugins()
    assert state_of_a_sound_pump(pumps) == "pumping"
    assert pumps.calibrator.status("p0").startswith("calibrated from")
    pumps.label("p0", None, pumps.now)
    assert state_of_a_sound_pump(pumps) == "worn bearing"


def test_an_operator_can_withdraw_a_calibration_and_ask_for_it_again():
    pumps = mistaken()
    with pytest.raises(LociqError, match="0 labelled readings"):
        pumps.calibrator.calibrate("p0", pumps.now)
    label_each_state(pumps)
    pumps.calibrator.uncalibrate("p0", pumps.now)
    pumps.restart_with_plugins()
    label_each_state(pumps)
    assert state_of_a_sound_pump(pumps) == "worn bearing"
    pumps.calibrator.calibrate("p0", pumps.now)
    assert state_of_a_sound_pump(pumps) == "pumping"


@pytest.mark.parametrize("labels", [1, 3])
def test_labels_of_one_state_do_not_spoil_the_others(labels):
    """They could be met by moving every reading, so that an idle pump seemed to be pumping."""
    pumps = Pumps(1)
    for _ in range(labels):
        pumps.run(20, "idle", 4 * NOISE)
        pumps.label("p0", "pumping", 15)
    pumps.calibrator.calibrate("p0", pumps.now)
    for state in TYPICAL:
        pumps.run(20, state)
        assert pumps.shown("p0")[1] == state
    assert "would not improve" in pumps.calibrator.status("p0")


def test_a_calibration_ends_at_the_first_label_that_it_gets_wrong():
    pumps = mistaken()
    label_each_state(pumps)
    assert state_of_a_sound_pump(pumps) == "pumping"
    del pumps.gain["p0"]  # the sensors have been mended
    pumps.run(20, "worn bearing", 4 * NOISE)
    assert pumps.shown("p0")[1] != "worn bearing"
    pumps.label("p0", "worn bearing", 7)
    pumps.run(20, "worn bearing")
    assert pumps.shown("p0")[1] == "worn bearing"
