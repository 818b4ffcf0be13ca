"""100,000 devices, all behind one connection to mosquitto, answer a central after `kill -9`."""

import gc
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.scoring import report
from benchmarks.service import BURST, CentralProcess, cpu_s, idle
from tests.support.crowd import Crowd
from tests.support.fleet import small_model
from tests.support.processes import Mosquitto

DEVICES = 100_000


def run():
    gc.disable()
    with ExitStack() as stack:
        folder, model = Path(stack.enter_context(tempfile.TemporaryDirectory())), small_model()
        broker = Mosquitto(folder)
        stack.callback(broker.kill)
        model.save(folder / "m.model")
        words = [folder / "m.model", "--broker", broker.url, "--db", folder / "central.db"]
        central, crowd = CentralProcess(stack, words), Crowd(broker.port, model, DEVICES)
        central.start()
        stack.enter_context(crowd).share_one_connection()
        answer(crowd)
        idle(crowd, 10)
        joined_s = cpu_s(central.process)
        central.process.kill()
        central.process.wait()
        crowd.forget()
        central.start()
        report("CPU-seconds until it has resumed", cpu_s(central.process))
        for puppet in crowd.puppets:
            puppet.change(tell=False)  # so that no old state can pass for right
        answer(crowd)
        report("CPU-seconds until every state is right", cpu_s(central.process))
        report("the same, over their first joining", cpu_s(central.process) / joined_s)
        report("resident MB", central.peak_mb())
    gc.enable()


def answer(crowd):
    """A part at a time, or the broker would drop what one connection is slow to read."""
    for start in range(0, DEVICES, BURST):
        for puppet in (part := crowd.puppets[start : start + BURST]):
            puppet.send_keyframe()
        assert not crowd.settle(among=part)
