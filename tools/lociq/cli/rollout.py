"""`lociq rollout`. It writes the plan in the database, where every central reads it."""

import argparse
import time
from datetime import UTC, datetime
from pathlib import Path

from lociq.budget.limit import format_bytes
from lociq.cli.store_options import add_db_argument, existing_store
from lociq.cli.values import whole_number
from lociq.common.errors import LociqError
from lociq.fleet.catalog import Catalog, RolloutPlan
from lociq.model.model import Model
from lociq.store import plans
from lociq.store.history import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "new", nargs="?", type=Path, metavar="MODEL", help="without one, show how far it has got"
    )
    parser.add_argument(
        "--percent",
        type=lambda text: whole_number(1, 100)(text.removesuffix("%")),
        metavar="N",
        help="of the fleet (default: 100); without MODEL, widen or narrow the staged one",
    )
    parser.add_argument(
        "--back", action="store_true", help="withdraw the staged model, or return to the one before"
    )
    parser.add_argument(
        "--force", action="store_true", help="even if it reads columns that the fleet's does not"
    )
    add_db_argument(parser, "the only one on this machine")


def run(args: argparse.Namespace) -> None:
    if args.back and (args.new or args.percent):
        raise LociqError("--back takes no model and no --percent; roll back first, then roll out")
    model = args.new and Model.load(args.new)
    changing = bool(model or args.percent or args.back)
    with existing_store(args) as store:
        with (store.database.writing if changing else store.database.reading)() as connection:
            plan = plans.load_plan(connection)
            if plan is None:
                raise LociqError("no central has used this database yet; start `lociq central`")
            if changing and (changed := _changed(plan, model, args)).ids != plan.ids:
                plan = changed
                plans.save_plan(connection, plan, time.time())
        _show(store, plan)


def _changed(plan: RolloutPlan, model: Model | None, args: argparse.Namespace) -> RolloutPlan:
    catalog = Catalog(plan.current)
    catalog.follow(plan)
    if args.back:
        catalog.roll_back()
        return catalog.plan
    chosen, percent = model or plan.candidate, args.percent or 100
    if chosen is None:
        raise LociqError("no model is staged; name the one to roll out")
    if chosen.id == plan.current.id and percent < 100:
        raise LociqError(f"{chosen.id} is the fleet's model already; stage another")
    unknown = sorted(set(chosen.inputs) - set(plan.current.inputs))
    if model and unknown and not args.force:
        raise LociqError(
            f"the new model reads {', '.join(unknown[:5])}, which the fleet's does not; "
            "add --force if the devices' inputs have them"
        )
    catalog.deploy(chosen, percent)
    return catalog.plan


def _show(store: Store, plan: RolloutPlan) -> None:
    with store.database.reading() as connection:
        counts = plans.devices_by_model(connection)
    current, previous, candidate, _ = plan.ids
    places = {previous: "previous", candidate: "staged", current: "current"}
    sizes = {m.id: max(len(role.part.blob) for role in m.roles) for m in plan.models}
    print(f"plan: {plan}\n\nmodel     place     added (UTC)       download  devices  offline")
    for version in store.models():
        if version.id in places or version.id in counts:
            added = datetime.fromtimestamp(version.added_at, UTC).strftime("%Y-%m-%d %H:%M")
            size = format_bytes(sizes[version.id]) if version.id in sizes else ""
            devices, offline = counts.get(version.id, (0, 0))
            place = places.get(version.id, "")
            print(f"{version.id}  {place:<8}  {added}  {size:>8}  {devices:>7}  {offline:>7}")
    if waiting := counts.get(""):
        print(f"{'none':<46}  {waiting[0]:>7}  {waiting[1]:>7}")
