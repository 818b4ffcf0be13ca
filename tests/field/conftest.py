import subprocess
from contextlib import ExitStack

import pytest

from tests.support.fleet import States, small_model
from tests.support.secured import SecuredBroker


class Site:
    """A secured broker, and the real commands with the credentials that `lociq secure` made."""

    def __init__(self, broker, states, spawn):
        self.broker, self.states, self._spawn = broker, states, spawn

    def central(self, *flags):
        return self._spawn("central", "m.model", *self.flags("central"), *flags)

    def gateway(self):
        gateway = self._spawn("gateway", *self.flags("gateway"), stderr=subprocess.PIPE)
        assert "serving" in gateway.stderr.readline()
        return gateway

    def agent(self, name, *flags, **options):
        defaults = ("--input", "-") * ("--input" not in flags) + ("--backend", "numpy")
        return self._spawn("agent", *self.flags(name), *defaults, *flags, **options)

    def flags(self, name):
        return "--settings", self.broker.settings(name)


@pytest.fixture
def open_site(tmp_path, spawn):
    small_model().save(tmp_path / "m.model")
    with ExitStack() as stack:

        def start(*flags, **options):
            broker = SecuredBroker(tmp_path, "--device", "a", "b", *flags, **options)
            stack.callback(broker.kill)
            return Site(broker, stack.enter_context(States(broker.broker("operator"))), spawn)

        yield start
