"""The flags of every command that talks to a broker."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from lociq.protocol.topics import DEFAULT_PREFIX, Topics
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.connect import LinkAddress
from lociq.transport.mqtt.broker import Broker, read_password


def add_broker_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    group = parser.add_argument_group("broker")
    group.add_argument(
        "--broker", required=required, metavar="URL", help="mqtt://host:port or mqtts://host:port"
    )
    add_prefix_argument(group)
    group.add_argument("--username", metavar="NAME", help="the user name at the broker")
    for flag, meaning in {
        "--password-file": "holds the password; or set LOCIQ_PASSWORD",
        "--ca-file": "the authority that signed the broker's certificate (default: the system's)",
        "--cert-file": "this client's certificate",
        "--key-file": "the key of this client's certificate",
    }.items():
        group.add_argument(flag, type=Path, metavar="FILE", help=meaning)


def add_prefix_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--prefix",
        type=lambda text: Topics(text).prefix,
        default=DEFAULT_PREFIX,
        help="the first level of every topic, which keeps fleets apart (default: %(default)s)",
    )


def broker_from(args: argparse.Namespace) -> Broker:
    broker = Broker.parse(args.broker)
    password = os.environ.get("LOCIQ_PASSWORD") or None
    return replace(
        broker,
        username=args.username or broker.username,
        password=read_password(args.password_file) if args.password_file else password,
        ca_file=args.ca_file,
        cert_file=args.cert_file,
        key_file=args.key_file,
    )


def link_address_from(args: argparse.Namespace) -> LinkAddress:
    """A device's `--broker` may also name a gateway."""
    if args.broker.strip().lower().startswith("coap"):
        return GatewayAddress.parse(args.broker, args.key_file)
    return broker_from(args)
