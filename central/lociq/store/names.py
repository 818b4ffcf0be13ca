"""The names under which classes are shown, kept beside the plans so that SQL can apply them."""

from collections.abc import Mapping

from sqlalchemy import Connection

from lociq.store import bulk
from lociq.store.schema import state_names


def load_names(connection: Connection) -> dict[str, dict[str, str]]:
    """By kind and class, where a name is not the class's own."""
    names: dict[str, dict[str, str]] = {}
    for kind, state, name in connection.execute(state_names.select()):
        names.setdefault(kind, {})[state] = name
    return names


def save_names(connection: Connection, kind: str, names: Mapping[str, str]) -> None:
    connection.execute(state_names.delete().where(state_names.c.kind == kind))
    bulk.insert(connection, state_names, [(kind, *pair) for pair in names.items()], bulk.REPLACE)
