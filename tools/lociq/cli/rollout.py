"""`lociq rollout`. It writes the plan in the database, where every central reads it."""

import argparse
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

import sqlalchemy as sql
from sqlalchemy import Connection

from lociq.budget.limit import format_bytes
from lociq.cli.flags import flags_of
from lociq.cli.store_options import add_db_argument, existing_store
from lociq.cli.values import whole_number
from lociq.common.errors import LociqError
from lociq.fleet.events import Status
from lociq.fleet.plans import RolloutPlan, kind_for
from lociq.model.model import Model
from lociq.parsing.selection import absent
from lociq.plugins.states.rollout import Members, Rollout, check_columns
from lociq.protocol.topics import checked_name
from lociq.store import plans, registry
from lociq.store.history import Store
from lociq.store.schema import devices, groups


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("new MODEL", "or rules; without one, show how far it has got", nargs="?")
    add(
        "--kind KIND", "the kind of device (default: the only one, or the one with MODEL's columns)"
    )
    add(
        "--percent N",
        "of the kind (default: 100); without MODEL, widen or narrow the staged one",
        type=lambda text: whole_number(1, 100)(text.removesuffix("%")),
    )
    add("--first ID...", "stage it on this device, or group/NAME")
    add("--tag TAG...", "stage it on those with this tag")
    add("--back", "withdraw the staged model, or return to the one before")
    add("--replace", "even if another model is staged")
    add("--force", "even if devices seem to lack columns")
    add_db_argument(add)


def run(args: argparse.Namespace) -> None:
    advancing = args.new or args.percent or args.first or args.tag
    if args.back and advancing:
        raise LociqError("--back takes no model and no --percent; roll back first, then roll out")
    model = args.new and Model.load(args.new)
    changing = advancing or args.back
    with existing_store(args) as store:
        with (store.database.writing if changing else store.database.reading)() as connection:
            by_kind = plans.load_plans(connection)
            if not (by_kind or model):
                raise LociqError("the fleet has no model yet; name one to roll out")
            if changing:
                members = plans.load_columns(connection)
                kind = _kind(by_kind, members, model, args)
                before = by_kind.get(kind)
                if (example := model or (before and before.current)) and example.fused:
                    names = connection.scalars(sql.select(groups.c.name))
                    members[kind] = {f"group/{name}": () for name in names}
                by_kind[kind] = _changed(connection, before, members.get(kind, {}), model, args)
                if not before or before.key != by_kind[kind].key:
                    plans.save_plan(connection, kind, by_kind[kind], time.time())
        _show(store, by_kind)


def _kind(
    by_kind: Mapping[str, RolloutPlan],
    members: Mapping[str, Members],
    model: Model | None,
    args: argparse.Namespace,
) -> str:
    """The one that is named or that the model suits. Only `--kind` or a first model adds a kind."""
    if not model:
        kinds = list(by_kind) if args.kind is None else [args.kind]
        if len(kinds) != 1 or kinds[0] not in by_kind:
            raise LociqError(f"name one of {', '.join(map(repr, by_kind))} with --kind")
        return kinds[0]
    if args.kind in by_kind or (args.kind and args.kind in members):
        return str(args.kind)
    alike = [k for k, plan in by_kind.items() if set(plan.current.inputs) == set(model.inputs)]
    if args.kind and alike and not args.force:
        raise LociqError(
            f"there is no kind {args.kind!r}, and {alike[0]!r} has the same columns; add --force "
            "for a new kind"
        )
    is_new = args.kind or not by_kind
    told = {k: set(own.values()) for k, own in members.items() if not (is_new and k in by_kind)}
    suited = [k for k, own in told.items() if any(not absent(model.inputs, each) for each in own)]
    if len(suited) > 1 and len(alike) != 1 and not args.force:
        raise LociqError(f"it suits the kinds {', '.join(map(repr, suited))}; name one with --kind")
    if not is_new:
        return kind_for(by_kind, model)
    if model.rules_text and not args.force:  # typed by hand, unlike a model's columns
        check_columns(model, [each for own in told.values() for each in own], None)
    return checked_name(args.kind or args.new.stem, "a kind")


def _changed(
    connection: Connection,
    plan: RolloutPlan | None,
    members: Members,
    model: Model | None,
    args: argparse.Namespace,
) -> RolloutPlan:
    if plan and args.back:
        return plan.rolled_back()
    if not (model := model or (plan and plan.candidate)):
        raise LociqError("no model is staged; name the one to roll out")
    first = {subject.strip() for given in args.first for subject in given.split(",")}
    registry.tagged(connection, args.tag)
    request = Rollout(args.percent, first, args.tag, args.replace, args.force)
    return request.plan(plan, model, members)


def _show(store: Store, by_kind: Mapping[str, RolloutPlan]) -> None:
    for kind, plan in by_kind.items():
        if len(by_kind) > 1:
            print(f"\nkind: {kind or '(no name)'}")
        _show_plan(store, plan, kind)


def _show_plan(store: Store, plan: RolloutPlan, kind: str) -> None:
    own = devices.c.kind == kind, devices.c.site != devices.c.id
    by_model = sql.select(devices.c.model, sql.func.count()).where(*own).group_by(devices.c.model)
    with store.database.reading() as connection:
        running, offline = (
            Counter({row[0]: row[1] for row in connection.execute(query)})
            for query in (by_model, by_model.where(devices.c.status == Status.OFFLINE.value))
        )
    current, previous, candidate, _ = plan.ids
    places = {previous: "previous", candidate: "staged", current: "current"}
    sizes = {m.id: max(len(role.part.blob) for role in m.roles) for m in plan.models}
    print(f"plan: {plan}\n\nmodel     place     added (UTC)       download  devices  offline")
    for model, added_at in store.models():
        if model in places or model in running:
            added = datetime.fromtimestamp(added_at, UTC).strftime("%Y-%m-%d %H:%M")
            size = format_bytes(sizes[model]) if model in sizes else ""
            counts = f"{running[model]:>7}  {offline[model]:>7}"
            print(f"{model}  {places.get(model, ''):<8}  {added}  {size:>8}  {counts}")
    if running[""]:
        print(f"{'none':<46}  {running['']:>7}  {offline['']:>7}")
