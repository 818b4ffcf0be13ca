"""A live central with its store and its web server, in this process, on a free loopback port."""

import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np

from lociq.fleet.central import Central
from lociq.fleet.plugin import Plugin
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.protocol import frames
from lociq.protocol.reference import Reference
from lociq.protocol.terms import Policy, Terms
from lociq.service.live import LiveCentral
from lociq.service.web.address import LOOPBACK, Address
from lociq.service.web.app import create_app
from lociq.service.web.listener import listening
from lociq.sim.pumps import FEATURES, TYPICAL
from lociq.store.history import Store
from lociq.transport.mqtt.broker import Broker
from tests.support.fleet import small_model
from tests.support.processes import eventually

BOOT = 5
HOSTILE = (
    "<img src=x onerror=\"document.title='broken'\">",
    "</script><b>\"'&amp;#a=b&\\",
    "two\nlines\x1b[2J\u202e",
    "__proto__",
)


def hostile_model():
    """The small model, with its classes renamed in their order."""
    role = small_model().roles[0]
    renamed = replace(role, part=replace(role.part, classes=HOSTILE))
    return replace(small_model(), roles=(renamed,))


@cache
def _vector(part, state):
    reading = dict(zip(FEATURES, TYPICAL[state], strict=True))
    rows = np.array([[reading[column] for column in part.columns]], np.float32)
    bins = Encoder(part.codebook, load_backend("numpy")).encode(rows)[0]
    return Reference(bins.tolist(), part.codebook.value_bits, BOOT).pack()


def speak(central, now, device, state, group="", role="", flags=0):
    """Hand the central the keyframe of a device whose pump is in `state`."""
    model = next(iter(central.catalog.plans.values())).current
    part = next(each.part for each in model.roles if each.name == role)
    known = central.devices.get(device)
    stamp = frames.Stamp(1, known.position.seq + 1 if known else 1)
    terms = known.account.terms if known else Terms(Policy.PUSH, 0)
    vector = b"" if flags & frames.Flags.STALE else _vector(part, state)
    pace = 1, 0, frames.DEFAULT_HEARTBEAT_S, frames.DEFAULT_KEEPALIVE_S
    frame = frames.Keyframe(
        stamp, BOOT, 1, flags, part.id, 0, terms, *pace, group, role, frames.NEVER, (), vector
    )
    central.receive(device, frames.encode(frame), now)


def vanish(central, now, device):
    central.receive(device, frames.encode(frames.Gone(BOOT, 1, False)), now)


class Clerk(Plugin):
    """Keeps the labels that it is given, and shows whatever it is told to."""

    name = "clerk"

    def __init__(self, **shown):
        self.labels, self.shown = [], shown

    def on_label(self, label, now):
        self.labels.append(label)

    def on_labelled(self, label, times, values, now):
        """Having this is what makes the central accept labels."""

    def overview(self):
        return self.shown


@dataclass
class Site:
    live: LiveCentral
    address: Address
    http: httpx.Client

    def do(self, action, *arguments, **options):
        return self.live.call(lambda central, now: action(central, now, *arguments, **options), 60)

    def get(self, path, **query):
        return self.http.get(f"api/v1/{path}", params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(f"api/v1/{path}", json=body)


@contextmanager
def running_site(broker_url, folder, model=None, plugins=(), token="", **settings):
    with ExitStack() as stack:
        store = stack.enter_context(Store.open(str(folder / "site.db")))
        central = Central(model or small_model(), CentralSettings(**settings), time.time(), plugins)
        live = LiveCentral(central, Broker.parse(broker_url), store)
        app = create_app(live, store, token)
        thread = threading.Thread(target=live.run, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(live.stop)
        address = stack.enter_context(listening(app, Address(LOOPBACK, 0)))
        # There is no TLS here, and loading the certificates would be most of a test's time.
        http = httpx.Client(base_url=address.url, timeout=60, trust_env=False, verify=False)
        eventually(lambda: live.health().connected)
        yield Site(live, address, stack.enter_context(http))


@contextmanager
def another_site(content):
    """A server that answers every GET with `content`. Gives its port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(content.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
