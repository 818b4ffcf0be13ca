"""One real device behind a metered radio, with a real central, and what can go wrong there.

The functions at the end are the troubles. A call is one round of it.
"""

import json
import subprocess
import time
from contextlib import ExitStack, suppress
from itertools import cycle
from urllib.request import ProxyHandler, build_opener

from lociq.sim.pumps import TYPICAL
from tests.support.fleet import States, feed, small_model
from tests.support.namespaces import metered_link
from tests.support.processes import LOCIQ, Mosquitto, eventually
from tests.support.secured import SecuredBroker

DEVICE = "pump-7"
LINKS = ("plain", "password", "certificate", "coap")
RESET = "ip protocol tcp reject with tcp reset"
_HTTP = "127.0.0.1:8080"  # in a namespace of its own


class MeteredSite(ExitStack):
    def __init__(self, folder, link):
        super().__init__()
        self.folder, self.link, self.agent = folder, link, None
        self.has_nat = False
        self._changes = cycle(TYPICAL)

    def open(self, *agent_flags, cap_bytes=None):
        """Return once the device's first state is shown. The cap is for an hour."""
        central_flags = ("--device-cap", f"{cap_bytes}B/hour") if cap_bytes else ()
        if cap_bytes:  # a download would leave nothing of a small cap to put to the test
            (self.folder / "state").mkdir()
            (self.folder / "state/model").write_bytes(small_model().roles[0].part.blob)
        self.base, self.field = self.enter_context(metered_link())
        small_model().save(model := self.folder / "m.model")
        with self.base.entered():
            flags = self._start_broker()
            store = ("--db", self.folder / "central.db", "--http", _HTTP)
            self.central = self._spawn("central", model, *flags("central"), *store, *central_flags)
            if self.link == "coap":
                self._spawn("gateway", *flags("gateway"))
            eventually(lambda: self._get("/health"))
        self._agent_flags = (*flags(DEVICE), "--id", DEVICE, *agent_flags)
        self.restart_agent()
        self.tell_a_change()
        return self

    def restart_agent(self):
        """As after a crash."""
        if self.agent:
            self.agent.kill()
            self.agent.wait()
        decisions = self.folder / "decision.json"
        decisions.unlink(missing_ok=True)
        files = ("--state-dir", self.folder / "state", "--decision-file", decisions)
        with self.field.entered():
            self.agent = self._spawn(
                "agent", *self._agent_flags, *files, "--input", "-", "--backend", "numpy"
            )
        if "--source" in self._agent_flags:
            self.change()  # a site decides nothing before it has heard of a machine
        eventually(decisions.exists)

    def change(self):
        feed(self.agent, state := next(self._changes), 20)
        return state

    def keep_changing(self, times=50, pause_s=0.025):
        for _ in range(times):
            self.change()
            time.sleep(pause_s)

    def ledger_bytes(self):
        with self.base.entered():
            subject = self._get(f"/api/v1/subjects/{DEVICE}")
        return subject["data_bytes"] + subject["upkeep_bytes"]

    def tell_a_change(self, timeout_s=60):
        """Return once the central shows it, which proves that the link works again."""
        shown = self.states.get(DEVICE, {}).get("state")
        while (state := self.change()) == shown:
            pass
        eventually(lambda: self.states.get(DEVICE, {}).get("state") == state, timeout_s)

    def final_ledger_error(self):
        """Stop the agent. Return the ledger's excess over the kernel's count, as a share of it."""
        self.agent.terminate()
        self.agent.wait()
        self.states.wait_for(DEVICE, status="offline")
        time.sleep(1)  # the page's figures follow the published state
        return self.ledger_bytes() / self.field.ip_bytes() - 1

    def _start_broker(self):
        """Return a function from an account's name to its flags."""
        if self.link == "plain":
            broker = Mosquitto(self.folder, self.base.address)
            self.callback(broker.kill)
            self.states = self.enter_context(States(broker.url))
            return lambda _: ("--broker", broker.url)
        extra = {"certificate": ["--certificates"], "coap": ["--link", "coap"]}.get(self.link, [])
        broker = SecuredBroker(self.folder, "--device", DEVICE, *extra, host=self.base.address)
        self.callback(broker.kill)
        self.states = self.enter_context(States(broker.broker("operator")))
        return lambda name: ("--settings", broker.settings(name))

    def _spawn(self, *words):
        with (self.folder / f"{words[0]}.log").open("a") as log:
            command = [*LOCIQ, *map(str, words)]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, text=True)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def _get(self, path):
        with (
            suppress(OSError),
            build_opener(ProxyHandler({})).open(f"http://{_HTTP}{path}") as page,
        ):
            return json.load(page)


def flapping_link(site):
    with site.base.deaf("reject" if site.link == "coap" else RESET):
        site.keep_changing(4)


def forgetful_nat(site, limit_s=0.5, verdict=RESET):
    """A NAT that says nothing is commoner, but TCP takes minutes to give up on it."""
    if not site.has_nat:
        site.base.drop_idle_flows(limit_s, verdict)
        site.has_nat = True
    time.sleep(1.5 * limit_s)


def crash_loop(site):
    site.restart_agent()


def dead_central(site):
    """The device restarts too, so all that it knows of its cap is on its card."""
    site.central.kill()
    site.restart_agent()
