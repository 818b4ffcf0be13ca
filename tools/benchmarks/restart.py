"""100,000 devices answer a central after `kill -9`, and as many join it at 1,000 sites.

The restart is timed against the last release's. All of them share one connection to mosquitto.
"""

import gc
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from benchmarks.commands import FOLDERS, release_in
from benchmarks.scoring import report
from benchmarks.service import BURST, CentralProcess, cpu_s, idle
from lociq.protocol import frames, packets
from lociq.protocol.topics import Topics
from tests.support.crowd import BOOT, Crowd, publish_packet
from tests.support.fleet import small_model
from tests.support.processes import Mosquitto

DEVICES, PER_SITE, PER_PACKET = 100_000, 100, 50
RIGHT = "CPU-seconds until every state is right"


def run():
    gc.disable()
    restart()
    sites()
    gc.enable()


@contextmanager
def running(links, first_code=""):
    with ExitStack() as stack:
        folder, model = Path(stack.enter_context(tempfile.TemporaryDirectory())), small_model()
        broker = Mosquitto(folder)
        stack.callback(broker.kill)
        model.save(folder / "m.model")
        words = [folder / "m.model", "--broker", broker.url, "--db", folder / "central.db"]
        central, crowd = CentralProcess(stack, words, first_code), Crowd(broker.port, model, links)
        central.start()
        stack.enter_context(crowd).share_one_connection()
        yield crowd, central


def sites():
    with running(DEVICES // PER_SITE) as (crowd, central):
        for site in crowd.puppets:
            site.obey = lambda _: None
            keyframe = site.keyframe()._replace(
                flags=frames.Flags.SITE, model=0, last_change=frames.NEVER
            )
            for seq, first in enumerate(range(0, PER_SITE, PER_PACKET), 1):
                contents = [] if first else [keyframe]
                for number in range(first, first + PER_PACKET):
                    contents += joining(crowd, number)
                packet = packets.UplinkPacket(
                    packets.short_seq(frames.Stamp(1, seq), BOOT), contents
                )
                message = publish_packet(Topics().uplink(site.name), packets.encode_uplink(packet))
                site.link.socket.sendall(message)
            last = SimpleNamespace(name=f"{site.name}.m{PER_SITE - 1}", link=site.link, state=0)
            assert not crowd.settle(among=[last])
        idle(crowd, 10)
        report("at 1,000 sites: resident MB", central.peak_mb(), at_most=495)


def joining(crowd, number):
    stamp = frames.Stamp(1, 1)
    return [
        frames.FromDevice(number),
        frames.Introduction(f"m{number}", crowd.part.id, stamp),
        frames.Vector(crowd.vectors[0]),
        frames.Changes(frames.NEVER, (frames.Past(crowd.codes[0], 99, 0),), stamp),
    ]


def restart():
    ours = restarted()
    for name, figure in ours.items():
        report(name, figure)
    with tempfile.TemporaryDirectory() as folder:
        release_in(Path(folder))
        paths = [str(Path(folder, name)) for name in FOLDERS]
        theirs = restarted(f"import sys; sys.path[:0] = {paths!r}")
    report("the release: " + RIGHT, theirs[RIGHT])
    report("ours over the release's", ours[RIGHT] / theirs[RIGHT], at_most=0.5)


def restarted(first_code=""):
    with running(DEVICES, first_code) as (crowd, central):
        answer(crowd)
        idle(crowd, 10)
        central.process.kill()
        central.process.wait()
        crowd.forget()
        central.start()
        figures = {"CPU-seconds until it has resumed": cpu_s(central.process)}
        for puppet in crowd.puppets:
            puppet.change(tell=False)  # so that no old state can pass for right
        answer(crowd)
        return figures | {RIGHT: cpu_s(central.process), "resident MB": central.peak_mb()}


def answer(crowd):
    """A part at a time, or the broker would drop what one connection is slow to read. It still
    may, while all the states are published at once, so those that stay wrong change again."""
    for start in range(0, DEVICES, BURST):
        part = crowd.puppets[start : start + BURST]
        for _ in range(20):
            for puppet in part:
                puppet.send_keyframe()
            if not crowd.settle(3, among=part):
                break
            part = [puppet for puppet in part if not crowd.is_right(puppet)]
            for puppet in part:
                puppet.change(tell=False)
        else:
            raise AssertionError(f"{len(part)} states stay wrong")
