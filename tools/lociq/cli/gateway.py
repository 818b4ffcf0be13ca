"""`lociq gateway`"""

import argparse
import signal

from lociq.cli.broker_options import add_broker_arguments, broker_from
from lociq.cli.flags import flags_of
from lociq.common.errors import LociqError
from lociq.protocol.topics import Topics
from lociq.service.gateway.live import LiveGateway
from lociq.transport.coap.address import DEFAULT_PORT
from lociq.transport.coap.keys import KeyPair
from lociq.transport.endpoints import Url, parse_url


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add(
        "--listen HOST:PORT",
        f"the UDP address that devices reach, such as 0.0.0.0:{DEFAULT_PORT}",
        type=_listening_address,
        required=True,
    )
    add("--gateway-key FILE", "the key by which devices know the gateway")
    add("--device-list FILE", "the devices' public keys; read again whenever it changes")
    add_broker_arguments(parser)


def run(args: argparse.Namespace) -> None:
    key, broker, listen = key_from(args), broker_from(args), args.listen
    topics = Topics(args.prefix)
    gateway = LiveGateway(listen.host, listen.port, broker, topics, key, args.device_list)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: gateway.stop())
    gateway.run()


def key_from(args: argparse.Namespace) -> KeyPair:
    if not (args.gateway_key and args.device_list):
        raise LociqError(
            "a gateway needs --gateway-key and --device-list; run `lociq secure FOLDER"
            " --link coap --device ID`, and add --settings FOLDER/clients/gateway/settings.toml"
        )
    return KeyPair.load(args.gateway_key)


def _listening_address(text: str) -> Url:
    try:
        return parse_url(f"coap://{text}", {"coap": DEFAULT_PORT})
    except LociqError:
        raise LociqError(f"{text!r} is not of the form HOST:PORT") from None
