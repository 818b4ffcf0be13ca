"""A large batch is made over several turns, while frames go on coming."""

from types import SimpleNamespace

from lociq.fleet.central import Central
from lociq.fleet.records import save_device
from lociq.fleet.settings import CentralSettings
from lociq.service.persistence import RECORDS_PER_TURN, Persistence
from lociq.store.batches import BatchBuilder
from tests.support.fleet import small_model
from tests.support.web import speak

NAMES = [f"d{number}" for number in range(3 * RECORDS_PER_TURN)]


def test_a_batch_goes_under_any_load_and_holds_what_was_true_when_it_went():
    central, batches = Central(small_model(), CentralSettings(), 0.0), []
    writer = SimpleNamespace(under_way=None, submit=batches.append)
    controller = central.controller
    persistence = Persistence(central, BatchBuilder(0, [], {}), writer, 1.0, [])

    def turn(names, now):
        for name in names:
            speak(central, now, name, "idle")
        assert persistence.next_wake() <= now
        persistence.submit(now)

    turn(NAMES, 1.0)
    central.retire(NAMES[0], 1.0)
    turn(NAMES[1:], 2.0)
    assert not batches
    turn(NAMES[1:], 3.0)
    (batch,) = batches
    assert sorted(batch.state.devices) == sorted(
        save_device(central.devices[name], controller) for name in NAMES[1:]
    )
    assert persistence.next_wake() > 3.0
