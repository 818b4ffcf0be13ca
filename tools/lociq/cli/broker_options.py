"""The flags of every command that talks to a broker."""

import argparse
import os
from dataclasses import replace

from lociq.cli.flags import flags_of
from lociq.protocol.topics import DEFAULT_PREFIX, Topics
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.connect import LinkAddress
from lociq.transport.mqtt.broker import Broker, read_password


def add_broker_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    add = flags_of(parser, "broker")
    add("--broker URL", "mqtt://host:port or mqtts://host:port", required=required)
    add(
        "--prefix PREFIX",
        "the first level of every topic, which keeps fleets apart (default: %(default)s)",
        type=lambda text: Topics(text).prefix,
        default=DEFAULT_PREFIX,
    )
    add("--username NAME", "the user name at the broker")
    add("--password-file FILE", "holds the password; or set LOCIQ_PASSWORD")
    add("--ca-file FILE", "the authority behind the broker's certificate (default: the system's)")
    add("--cert-file FILE", "this client's certificate")
    add("--key-file FILE", "the key of this client's certificate")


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
