"""A live central with its store and its web server, in this process, on a free loopback port."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from lociq.fleet.central import Central
from lociq.fleet.plugin import Plugin
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.inference.bayes import Classifier
from lociq.inference.encoder import Encoder
from lociq.plugins.alerts.rules import parse_rules
from lociq.plugins.calibration import Calibrator
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.states.plugin import States
from lociq.plugins.thresholds import OwnThresholds
from lociq.protocol import frames
from lociq.protocol.conditions import InputVerdict
from lociq.protocol.packets import UplinkPacket, encode_uplink, short_seq
from lociq.protocol.reference import Reference
from lociq.service.alerts.receivers import open_receivers
from lociq.service.alerts.service import AlertService
from lociq.service.live import LiveCentral
from lociq.service.web.address import LOOPBACK, Address
from lociq.service.web.app import create_app
from lociq.service.web.listener import listening
from lociq.service.web.view import FleetView
from lociq.sim.pumps import FEATURES, TYPICAL
from lociq.store.history import Store
from lociq.transport.mqtt.broker import Broker
from tests.support.fleet import small_model
from tests.support.processes import eventually

BOOT = 5
PHONE = {"width": 390, "height": 800}
SECRET = "s3cr3t"
TOKEN = "0123456789abcdef"
HOSTILE = (
    "<img src=x onerror=\"document.title='broken'\">",
    "</script><b>\"'&amp;#a=b&\\",
    "two\nlines\x1b[2J\u202e",
    "__proto__",
)


def metrics(site):
    """By name, and then the values of the labels in their alphabetical order."""
    families = text_string_to_metric_families(site.http.get("metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def refresh(page):
    """Return once the page has shown an answer that was asked for after this call."""
    for _ in range(2):
        with page.expect_response("**/api/v1/alerts*"):
            page.evaluate("dispatchEvent(new Event('refresh'))")


def renamed_model(classes):
    """The small model, with its classes renamed in their order."""
    role = small_model().roles[0]
    renamed = replace(role, part=replace(role.part, classes=tuple(classes)))
    return replace(small_model(), roles=(renamed,))


@cache
def _evidence(part, state):
    """The vector of a pump in `state`, and the class that it gives."""
    reading = dict(zip(FEATURES, TYPICAL[state], strict=True))
    rows = np.array([[reading[column] for column in part.columns]], np.float32)
    bins = Encoder(part.codebook, load_backend("numpy")).encode(rows)[0].tolist()
    classifier = Classifier(part.codebook)
    decided, _ = classifier.decide(classifier.score(bins))
    return frames.Vector(Reference(bins, part.codebook.value_bits).pack()), decided


def speak(central, now, device, state, model=None, values=(), throttled=False, **keyframe):
    """Hand the central a keyframe, as from a device whose pump is in `state`.

    `state` may be an `InputVerdict` instead, and `values` are those of the watched columns.
    """
    model = model or next(iter(central.catalog.plans.values())).current
    part = next(each.part for each in model.roles if each.name == keyframe.get("role", ""))
    known = central.devices.get(device)
    last = known.history.taken if known else frames.NEVER
    if isinstance(state, InputVerdict):
        evidence, code = state, frames.NO_INPUT
    else:
        evidence, decided = _evidence(part, state)
        code = frames.FIRST_CLASS + decided
    contents = [evidence]
    if not known or known.run.state != ("", "", *part.classes)[code]:
        contents.append(changes := frames.Changes(last, (frames.Past(code, 100, 0),)))
        last = changes.through
    is_new = not (known and known.connected)
    fields = {
        "stamp": frames.Stamp(1, known.link.position.seq + 1 if known else 1),
        "boot": BOOT,
        "connection": known.link.keyframe.connection + is_new if known else 1,
        "model": part.id,
        "terms_serial": known.link.values_serial if known and known.link.values_serial < 1e9 else 0,
        "last_change": last,
        "heartbeat_s": frames.DEFAULT_HEARTBEAT_S,
        "uplink_bytes": 110,
        "downlink_bytes": 110,
        "connection_bytes": 900,
        "keepalive_bytes_per_day": 11_000,
        **keyframe,
        "flags": keyframe.get("flags", 0) | frames.Flags.UNANSWERED * is_new,
    }
    first = frames.Keyframe(**fields)
    packet = UplinkPacket(short_seq(first.stamp, BOOT), [first, *contents], 1, throttled)
    central.receive(device, encode_uplink(packet), now)
    if values:
        numbers = tuple(frames.ColumnValue(index, 0, each) for index, each in enumerate(values))
        taken = frames.TermsTaken(central.devices[device].link.values_serial)
        follow_up(central, now, device, taken, frames.Values(numbers))


def follow_up(central, now, device, *contents):
    """Hand the central the device's next packet."""
    seq = short_seq(central.devices[device].link.position.advanced(), BOOT)
    central.receive(device, encode_uplink(UplinkPacket(seq, contents)), now)


def vanish(central, now, device):
    will = frames.Gone(BOOT, central.devices[device].link.keyframe.connection)
    central.receive(device, encode_uplink(UplinkPacket(0, [will])), now)


class Recorder(Plugin):
    """Keeps the labels that it is given, and shows whatever it is told to."""

    name = "recorder"

    def __init__(self, **shown):
        self.labels, self.shown = [], shown

    def on_label(self, label, now):
        self.labels.append(label)

    def overview(self):
        return self.shown


@dataclass
class Site:
    live: LiveCentral
    view: FleetView
    address: Address
    http: httpx.Client
    stop: Callable

    def do(self, action, *arguments, **options):
        done = self.live.call(lambda central, now: action(central, now, *arguments, **options))
        self.view.expire()
        return done

    def get(self, path, **query):
        return self.http.get(f"api/v1/{path}", params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(f"api/v1/{path}", json=body)


@contextmanager
def running_site(
    broker_url, db, model=None, plugins=(), token="", rules="", device_metrics=False, **settings
):
    """`model` may be several by kind. `plugins` may be a function of the labels' plug-in."""
    with ExitStack() as stack:
        store = stack.enter_context(Store.open(str(db)))
        models = small_model() if model is None else model
        labels = Labels()
        plugins = plugins(labels) if callable(plugins) else plugins
        plugins = [labels, Calibrator(labels, False), States(labels), OwnThresholds(), *plugins]
        central = Central(models, CentralSettings(**settings), time.time(), plugins)
        live = LiveCentral(central, Broker.parse(broker_url), store)
        rules = parse_rules(rules) if rules else []
        view = FleetView(live, store, AlertService(live, store, rules, open_receivers(rules)))
        app = create_app(view, token, device_metrics)
        thread = threading.Thread(target=live.run, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(live.stop)
        address = stack.enter_context(listening(app, Address(LOOPBACK, 0)))
        # There is no TLS here, and loading the certificates would be most of a test's time.
        http = httpx.Client(base_url=address.url, timeout=60, trust_env=False, verify=False)
        eventually(lambda: live.health().connected or live.health().standby)
        yield Site(live, view, address, stack.enter_context(http), stack.close)


@contextmanager
def _serving(handler):
    handler.log_message = lambda *_: None
    with ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def another_site(content):
    """A server that answers every GET with `content`. Gives its port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(content.encode())

    return _serving(Handler)


@dataclass
class Webhook:
    """Takes what Apprise posts to a json:// URL, while its `status` is 200 and it is `awake`."""

    url: str = ""
    status: int = 200
    attempts: int = 0
    taken: list = field(default_factory=list)
    awake: threading.Event = field(default_factory=threading.Event)

    @property
    def titles(self):
        return [message["title"] for message in self.taken]


@contextmanager
def webhook():
    hook = Webhook()
    hook.awake.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            hook.attempts += 1
            if not hook.awake.is_set():
                hook.awake.wait(60)
                return
            status = hook.status
            if status == 200:
                hook.taken.append(message)
            self.send_response(status)
            self.end_headers()

    with _serving(Handler) as port:
        hook.url = f"json://user:{SECRET}@{LOOPBACK}:{port}/{SECRET}?rto=60"
        yield hook
        hook.awake.set()
