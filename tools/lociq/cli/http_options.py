"""The flags that say where a central serves HTTP, and starting that."""

import argparse
from contextlib import AbstractContextManager, nullcontext

from lociq.cli.http_token import TOKEN_VARIABLE, add_token_argument, token_from
from lociq.cli.values import parsed_by
from lociq.common.errors import LociqError
from lociq.service.alerts.service import AlertService
from lociq.service.live import LiveCentral
from lociq.service.web.address import Address
from lociq.store.history import Store


def add_http_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fleet page and API")
    group.add_argument(
        "--http",
        type=parsed_by(Address.parse),
        metavar="HOST:PORT",
        help="serve them here; a port alone is on loopback, and any other host needs a token",
    )
    add_token_argument(group)
    group.add_argument(
        "--device-metrics", action="store_true", help="give /metrics series for each device"
    )


def serving(
    args: argparse.Namespace, live: LiveCentral, store: Store, alerts: AlertService
) -> AbstractContextManager[Address | None]:
    """Serve `--http` while the block runs. Gives the address that was bound, if any."""
    if not args.http:
        return nullcontext()
    token = token_from(args)
    if not (token or args.http.is_loopback):
        raise LociqError(
            f"other machines can reach {args.http.host}, so it needs a token; name one with "
            f"--http-token-file or {TOKEN_VARIABLE}, or use --http {args.http.port}"
        )
    # FastAPI takes a while to import, which a central without --http is spared.
    from lociq.service.web.app import create_app
    from lociq.service.web.listener import listening
    from lociq.service.web.view import FleetView

    view = FleetView(live, store, alerts)
    return listening(create_app(view, token, args.device_metrics), args.http)
