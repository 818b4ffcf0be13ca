"""The states of each kind: finding, naming and rolling them out, and calibrating one device."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from fastapi import APIRouter
from pydantic import Field, FiniteFloat

from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.fleet.shadow import DeviceShadow
from lociq.model.rules import parse_rules
from lociq.plugins.states.kind import DeviceKind
from lociq.plugins.states.rollout import Rollout
from lociq.plugins.states.views import KindView
from lociq.plugins.thresholds import OwnThresholds
from lociq.service.calls import BusyError
from lociq.service.web.fields import Confirmation, DataclassAnswer, RequestBody, look_up, needed
from lociq.service.web.view import FleetView


class KindList(DataclassAnswer):
    kinds: list[KindView] = Field(description="Ask again while one is `busy`.")


class KindRequest(RequestBody):
    kind: str | None = Field(None, description="May be left out if there is only one.")


class FindRequest(KindRequest):
    count: int | None = Field(None, ge=1, description="Without it, the central chooses.")


class StateRequest(KindRequest):
    state: str


class RenameRequest(StateRequest):
    name: str


class AlarmRequest(StateRequest):
    alarm: bool = True


class MergeRequest(KindRequest):
    states: list[str] = Field(min_length=2)
    name: str | None = Field(None, description="Without it, that of the first.")


class RolloutRequest(KindRequest):
    percent: int | None = Field(None, ge=0, le=100, description="All, unless `first` is given.")
    first: list[str] = Field(default_factory=list, description="Ids that get it in any case.")
    replace: bool = Field(False, description="Even if another model is staged.")


class RulesRequest(RolloutRequest):
    rules: str = Field(description="The text of a rules file.")
    force: bool = Field(False, description="Even if the devices seem to lack a column.")


class ThresholdsRequest(RequestBody):
    thresholds: dict[str, FiniteFloat] = Field(description="By STATE.COLUMN.above, or .below.")


class DeviceThresholds(ThresholdsRequest):
    defaults: dict[str, float] = Field(description="Those of its rules. Empty if it runs none.")


class OfferRequest(KindRequest):
    offer: str


class AcceptRequest(OfferRequest):
    name: str


def next_steps(kinds: Sequence[KindView]) -> list[str]:
    steps = []
    for each in kinds:
        of_kind = f" of the kind {each.kind}" if each.kind and len(kinds) > 1 else ""
        if each.stage:
            steps.append(f"Model {each.stage.model}{of_kind} is staged on {each.stage.to}.")
        if each.offers:
            steps.append(f"Readings{of_kind} that fit no state are on offer as a new one.")
        elif each.states and not each.has_model:
            steps.append(f"States{of_kind} have been found, and wait to be named and rolled out.")
        elif each.states and not (
            each.rolled_out or (each.stage and each.stage.is_of_these_states)
        ):
            steps.append(f"Edits to the states{of_kind} wait for your rollout.")
        elif each.sample and not each.states:
            gathered = f"{each.sample.readings:,} of {each.sample.wanted:,} readings{of_kind}"
            steps.append(f"The central has gathered {gathered}, in which to find states.")
    return steps


def add_routes(api: APIRouter, view: FleetView) -> None:
    saved_edits = 0

    @api.get("/states")
    def list_kinds() -> KindList:
        """Each kind's sample, its states with their readings, and new states on offer."""
        nonlocal saved_edits
        kinds = view.kinds.get()
        # To show what a job has found, split or rolled out is to confirm it, so save it first.
        if view.states and view.states.edits != saved_edits:
            saved_edits = view.states.edits
            with suppress(BusyError):
                view.live.change(lambda *_: None)
        return KindList(kinds=kinds)

    _add_edits(api, view)
    _add_rollouts(api, view)
    _add_calibration(api, view)
    _add_thresholds(api, view)


def _edit(
    view: FleetView, request: KindRequest, act: Callable[[DeviceKind, float], object], detail: str
) -> Confirmation:
    states = needed(view.states, "finds states")
    # A commit also brings the plans that others have written, which this edit would overwrite.
    with suppress(BusyError):
        view.change(lambda *_: None)
    kinds = [each.kind for each in view.kinds.get()] if request.kind is None else [request.kind]
    if len(kinds) != 1:
        known = ", ".join(map(repr, kinds)) or "none yet, as no device has told its columns"
        raise LociqError(f"name the kind; there are {known}")
    result = view.change(lambda _, now: act(states.kind(kinds[0]), now))
    return Confirmation(detail=f"{detail} {result}." if result else f"{detail}.")


def _add_edits(api: APIRouter, view: FleetView) -> None:
    @api.post("/states/find")
    def find_states(request: FindRequest) -> Confirmation:
        """Start to find the states in the kind's sample, in place of any that were found before."""
        find = needed(view.states, "finds states").find
        return _edit(
            view, request, lambda k, now: find(k.name, request.count, now), "Looking for states"
        )

    @api.post("/states/rename")
    def rename_state(request: RenameRequest) -> Confirmation:
        """No device downloads anything, and the history and the alerts follow."""
        state, name = request.state, request.name
        detail = f"Renamed {state} to {name}"
        return _edit(view, request, lambda k, now: k.editor.merge([state], name, now), detail)

    @api.post("/states/merge")
    def merge_states(request: MergeRequest) -> Confirmation:
        """Show several states as one."""
        states, name = list(dict.fromkeys(request.states)), request.name or request.states[0]
        if len(states) < 2:
            raise LociqError("name at least two states to merge")
        detail = f"Merged into {name}"
        return _edit(view, request, lambda k, now: k.editor.merge(states, name, now), detail)

    @api.post("/states/split")
    def split_state(request: StateRequest) -> Confirmation:
        """Divide a merged state into its parts, or start to divide any other in two."""
        state = request.state
        return _edit(view, request, lambda k, now: k.editor.split(state, now), f"Splitting {state}")

    @api.post("/states/alarm")
    def mark_alarm(request: AlarmRequest) -> Confirmation:
        """An alarm leads the page, and fires the rules that say `alarm = true`."""
        state, alarm = request.state, request.alarm
        detail = f"{state} is {'an' if alarm else 'no'} alarm"
        return _edit(view, request, lambda k, now: k.editor.mark_alarm(state, alarm, now), detail)

    @api.post("/states/accept")
    def accept_offer(request: AcceptRequest) -> Confirmation:
        """Add what is on offer as a new state or, under a name that exists, to that state."""
        offer, name = request.offer, request.name
        detail = f"Added to the states as {name}"
        return _edit(view, request, lambda k, now: k.accept(offer, name, now), detail)

    @api.post("/states/dismiss")
    def dismiss_offer(request: OfferRequest) -> Confirmation:
        """Drop the readings of an offer."""
        offer = request.offer
        return _edit(view, request, lambda k, now: k.dismiss(offer, now), "Dismissed the offer")

    @api.post("/states/undo")
    def undo_edit(request: KindRequest) -> Confirmation:
        """Take back the last edit or rollout, which the kind's `undo` names."""
        return _edit(view, request, DeviceKind.undo, "Took back")


def _add_rollouts(api: APIRouter, view: FleetView) -> None:
    @api.post("/states/rollout")
    def roll_out_states(request: RolloutRequest) -> Confirmation:
        """Start to train a model of the states as they stand, and send it to the kind's devices."""
        rollout = Rollout(request.percent, request.first, replace=request.replace)
        detail = "Preparing the rollout"
        return _edit(view, request, lambda k, now: k.editor.roll_out(rollout, now), detail)

    @api.post("/states/rules")
    def roll_out_rules(request: RulesRequest) -> Confirmation:
        """Send rules to the kind's devices. A `model` in them stands for the one that runs."""
        rollout = Rollout(request.percent, request.first, (), request.replace, request.force)

        def deploy(kind: DeviceKind, now: float) -> None:
            plan = kind.editor.plan
            kind.editor.deploy(
                parse_rules(request.rules, plan.current if plan else None), rollout, now
            )

        return _edit(view, request, deploy, "Rolling out the rules")

    @api.post("/states/widen")
    def widen_stage(request: KindRequest) -> Confirmation:
        """Send the staged model, wherever it was made, to all of the kind."""
        return _edit(view, request, lambda k, now: k.editor.widen(now), "Rolling it out to all")

    @api.post("/states/withdraw")
    def withdraw_stage(request: KindRequest) -> Confirmation:
        """The devices in the stage return to the kind's model, which they still hold."""
        return _edit(view, request, lambda k, now: k.editor.withdraw(now), "Withdrew the stage")


def _add_calibration(api: APIRouter, view: FleetView) -> None:
    @api.post("/calibrations/{device}")
    def calibrate_device(device: str) -> Confirmation:
        """Correct one device by its labels, with no new model for the fleet."""
        calibrator = needed(view.calibrator, "calibrates")
        view.look_up(device)
        view.change(lambda _, now: calibrator.calibrate(device, now))
        return Confirmation(detail=f"Calibrating {device}.")

    @api.delete("/calibrations/{device}")
    def uncalibrate_device(device: str) -> Confirmation:
        """Let it decide like the others again."""
        calibrator = needed(view.calibrator, "calibrates")
        view.look_up(device)
        view.change(lambda _, now: calibrator.uncalibrate(device, now))
        return Confirmation(detail=f"Removed the calibration of {device}.")


def _add_thresholds(api: APIRouter, view: FleetView) -> None:
    def find(central: Central, device: str) -> tuple[OwnThresholds, DeviceShadow]:
        look_up(central, device)
        return needed(central.plugin(OwnThresholds), "sets thresholds"), central.devices[device]

    @api.get("/thresholds/{device}")
    def get_thresholds(device: str) -> DeviceThresholds:
        """A device's own thresholds, and those of its kind's rules."""

        def read(central: Central, now: float) -> DeviceThresholds:
            plugin, found = find(central, device)
            own = plugin.by_device.get(device, {})
            return DeviceThresholds(thresholds=own, defaults=plugin.defaults(found))

        return view.live.call(read)

    @api.put("/thresholds/{device}")
    def set_thresholds(device: str, request: ThresholdsRequest) -> Confirmation:
        """Give one device these thresholds, in place of any that it had. It downloads no model."""
        view.change(lambda c, now: OwnThresholds.set(*find(c, device), request.thresholds, now))
        own = ", ".join(f"{name} = {value:g}" for name, value in request.thresholds.items())
        return Confirmation(detail=f"{device} gets {own or 'the thresholds of its kind'}.")

    @api.delete("/thresholds/{device}")
    def remove_thresholds(device: str) -> Confirmation:
        """Let it use those of its kind again."""
        return set_thresholds(device, ThresholdsRequest(thresholds={}))
