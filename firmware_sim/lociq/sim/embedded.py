"""An MQTT broker inside this process, for the demo. It listens on loopback only."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from amqtt.broker import Broker as Amqtt

from lociq.transport.mqtt.broker import Broker

log = logging.getLogger(__name__)


@contextmanager
def embedded_broker() -> Iterator[Broker]:
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    logging.getLogger("transitions").setLevel(logging.CRITICAL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    started: Future[Callable[[], object]] = Future()

    async def serve() -> None:
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        # amqtt raises in a client's task when that client leaves or joins at a bad moment. The
        # client then connects again, or has gone for good, so there is nothing to tell the user.
        loop.set_exception_handler(lambda _, context: log.debug("amqtt: %s", context))
        try:
            await (server := Amqtt(config)).start()
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(partial(loop.call_soon_threadsafe, stopped.set))
        await stopped.wait()
        await server.shutdown()

    thread = threading.Thread(target=asyncio.run, args=[serve()], name="broker", daemon=True)
    thread.start()
    stop = started.result()
    try:
        yield Broker("127.0.0.1", port, mqtt5=False)
    finally:
        stop()
        thread.join()
