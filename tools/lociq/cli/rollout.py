"""`lociq rollout`. It writes the plan in the database, where every central reads it."""

import argparse
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection

from lociq.budget.limit import format_bytes
from lociq.cli.store_options import add_db_argument, existing_store
from lociq.cli.values import whole_number
from lociq.common.errors import LociqError
from lociq.fleet.events import Status
from lociq.fleet.plans import RolloutPlan, RolloutStage, kind_for
from lociq.model.model import Model
from lociq.protocol.topics import checked_name
from lociq.store import plans, registry
from lociq.store.history import Store, StoredDevice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "new", nargs="?", type=Path, metavar="MODEL", help="without one, show how far it has got"
    )
    parser.add_argument(
        "--kind", help="the kind of device (default: the only one, or the one with MODEL's columns)"
    )
    parser.add_argument(
        "--percent",
        type=lambda text: whole_number(1, 100)(text.removesuffix("%")),
        metavar="N",
        help="of the kind (default: 100); without MODEL, widen or narrow the staged one",
    )
    parser.add_argument(
        "--first",
        action="append",
        metavar="ID",
        help="stage it on this device, or group/NAME; repeatable",
    )
    parser.add_argument(
        "--tag", action="append", metavar="TAG", help="stage it on those with this tag; repeatable"
    )
    parser.add_argument(
        "--back", action="store_true", help="withdraw the staged model, or return to the one before"
    )
    parser.add_argument(
        "--force", action="store_true", help="even if it reads columns that the fleet's does not"
    )
    add_db_argument(parser, "the only one on this machine")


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
                kind = _kind(by_kind, model, args)
                before = by_kind.get(kind)
                by_kind[kind] = _changed(store, connection, kind, before, model, args)
                if not before or before.key != by_kind[kind].key:
                    plans.save_plan(connection, kind, by_kind[kind], time.time())
        _show(store, by_kind)


def _kind(by_kind: Mapping[str, RolloutPlan], model: Model | None, args: argparse.Namespace) -> str:
    if not model:
        kinds = list(by_kind) if args.kind is None else [args.kind]
        if len(kinds) != 1 or kinds[0] not in by_kind:
            raise LociqError(f"name one of {', '.join(map(repr, by_kind))} with --kind")
        return kinds[0]
    if not by_kind:
        return checked_name(args.kind or args.new.stem, "a kind")
    if args.kind is None:
        return kind_for(by_kind, model)
    alike = [k for k, plan in by_kind.items() if set(plan.current.inputs) == set(model.inputs)]
    if args.kind not in by_kind and alike and not args.force:
        raise LociqError(
            f"there is no kind {args.kind!r}, and {alike[0]!r} has the same columns; add --force "
            "for a new kind"
        )
    return str(args.kind) if args.kind in by_kind else checked_name(args.kind, "a kind")


def _changed(
    store: Store,
    connection: Connection,
    kind: str,
    plan: RolloutPlan | None,
    model: Model | None,
    args: argparse.Namespace,
) -> RolloutPlan:
    if plan is None:
        assert model
        if args.first or args.tag or (args.percent or 100) < 100:
            raise LociqError("a kind's first model goes to all of it; leave out the stage")
        return RolloutPlan(model)
    if args.back:
        return plan.rolled_back()
    chosen = model or plan.candidate
    if chosen is None:
        raise LociqError("no model is staged; name the one to roll out")
    members = store.groups() if chosen.fused else [d.id for d in store.devices() if d.kind == kind]
    stage = _stage(connection, members, RolloutStage() if model else plan.stage, args)
    if chosen.id == plan.current.id and stage.percent < 100:
        raise LociqError(f"{chosen.id} is the fleet's model already; stage another")
    unknown = sorted(set(chosen.inputs) - set(plan.current.inputs))
    if model and unknown and not args.force:
        raise LociqError(
            f"the new model reads {', '.join(unknown[:5])}, which the fleet's does not; "
            "add --force if the devices' inputs have them, or --kind NAME for a new kind"
        )
    return plan.deployed(chosen, stage)


def _stage(
    connection: Connection, members: list[str], before: RolloutStage, args: argparse.Namespace
) -> RolloutStage:
    """Those that were named or tagged `before` stay in it."""
    entries = registry.registrations(connection)
    first = {subject.strip() for given in args.first or () for subject in given.split(",")}
    if strangers := first - set(members):
        raise LociqError(f"the kind has no {min(strangers)!r}; `lociq devices` lists the devices")
    registry.tagged(entries, args.tag or ())
    percent = args.percent or (before.percent if first or args.tag else 100)
    return RolloutStage.of(
        percent, members, before.first | first, before.tags.union(args.tag or ())
    )


def _show(store: Store, by_kind: Mapping[str, RolloutPlan]) -> None:
    devices = store.devices()
    for kind, plan in by_kind.items():
        if len(by_kind) > 1:
            print(f"\nkind: {kind or '(no name)'}")
        _show_plan(store, plan, [d for d in devices if d.kind == kind or len(by_kind) == 1])


def _show_plan(store: Store, plan: RolloutPlan, devices: list[StoredDevice]) -> None:
    running = Counter(device.model for device in devices)
    offline = Counter(device.model for device in devices if device.status == Status.OFFLINE)
    current, previous, candidate, _ = plan.ids
    places = {previous: "previous", candidate: "staged", current: "current"}
    sizes = {m.id: max(len(role.part.blob) for role in m.roles) for m in plan.models}
    print(f"plan: {plan}\n\nmodel     place     added (UTC)       download  devices  offline")
    for model, added_at, *_ in store.models():
        if model in places or model in running:
            added = datetime.fromtimestamp(added_at, UTC).strftime("%Y-%m-%d %H:%M")
            size = format_bytes(sizes[model]) if model in sizes else ""
            counts = f"{running[model]:>7}  {offline[model]:>7}"
            print(f"{model}  {places.get(model, ''):<8}  {added}  {size:>8}  {counts}")
    if running[""]:
        print(f"{'none':<46}  {running['']:>7}  {offline['']:>7}")
