"""The states of each kind: finding, naming and rolling them out, and calibrating one device."""

from collections.abc import Sequence

from fastapi import APIRouter
from pydantic import BaseModel, Field

from lociq.common.errors import LociqError
from lociq.plugins.states.plugin import States
from lociq.plugins.states.views import KindView
from lociq.service.web.fields import Confirmation, RequestBody, look_up, needed
from lociq.service.web.view import FleetView


class KindList(BaseModel):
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
    percent: int = Field(100, ge=0, le=100)
    first: list[str] = Field(default_factory=list, description="Ids that get it in any case.")


class OfferRequest(KindRequest):
    offer: str


class AcceptRequest(OfferRequest):
    name: str


def next_steps(kinds: Sequence[KindView]) -> list[str]:
    steps = []
    for each in kinds:
        of_kind = f" of the kind {each.kind}" if each.kind and len(kinds) > 1 else ""
        if each.offers:
            steps.append(f"Readings{of_kind} that fit no state are on offer as a new one.")
        elif each.states and not each.has_model:
            steps.append(f"States{of_kind} have been found, and wait to be named and rolled out.")
        elif each.states and not each.rolled_out:
            steps.append(f"Edits to the states{of_kind} have yet to reach every device.")
        elif each.sample and not each.states:
            gathered = f"{each.sample.readings:,} of {each.sample.wanted:,} readings{of_kind}"
            steps.append(f"The central has gathered {gathered}, in which to find states.")
    return steps


def add_routes(api: APIRouter, view: FleetView) -> None:
    @api.get("/states")
    def list_kinds() -> KindList:
        """Each kind's sample, its states with their readings, and new states on offer."""
        return KindList(kinds=view.kinds.get())

    _add_edits(api, view)
    _add_calibration(api, view)


def _resolve(view: FleetView, request: KindRequest) -> tuple[States, str]:
    states = needed(view.states, "finds states")
    if request.kind is not None:
        return states, request.kind
    kinds = [each.kind for each in view.kinds.get()]
    if len(kinds) != 1:
        known = ", ".join(map(repr, kinds)) or "none yet, as no device has told its columns"
        raise LociqError(f"name the kind; there are {known}")
    return states, kinds[0]


def _add_edits(api: APIRouter, view: FleetView) -> None:
    @api.post("/states/find")
    def find_states(request: FindRequest) -> Confirmation:
        """Start to find the states in the kind's sample, in place of any that were found before."""
        states, kind = _resolve(view, request)
        view.change(lambda _, now: states.find(kind, request.count, now))
        return Confirmation(detail="Looking for states.")

    @api.post("/states/rename")
    def rename_state(request: RenameRequest) -> Confirmation:
        """No device downloads anything, and the history follows."""
        states, kind = _resolve(view, request)
        view.change(lambda _, now: states.rename(kind, request.state, request.name, now))
        return Confirmation(detail=f"Renamed {request.state} to {request.name}.")

    @api.post("/states/merge")
    def merge_states(request: MergeRequest) -> Confirmation:
        """Make several states one."""
        states, kind = _resolve(view, request)
        name = request.name or request.states[0]
        view.change(lambda _, now: states.merge(kind, request.states, name, now))
        return Confirmation(detail=f"Merged into {name}.")

    @api.post("/states/split")
    def split_state(request: StateRequest) -> Confirmation:
        """Start to divide a state in two."""
        states, kind = _resolve(view, request)
        view.change(lambda _, now: states.split(kind, request.state, now))
        return Confirmation(detail=f"Splitting {request.state}.")

    @api.post("/states/alarm")
    def mark_alarm(request: AlarmRequest) -> Confirmation:
        """An alarm leads the page, and fires the rules that say `alarm = true`."""
        states, kind = _resolve(view, request)
        view.change(lambda _, now: states.mark_alarm(kind, request.state, request.alarm, now))
        return Confirmation(detail=f"{request.state} is {'an' if request.alarm else 'no'} alarm.")

    @api.post("/states/rollout")
    def roll_out_states(request: RolloutRequest) -> Confirmation:
        """Start to train a model of the states as they stand, and send it to the kind's devices."""
        states, kind = _resolve(view, request)
        view.change(lambda _, now: states.roll_out(kind, now, request.percent, request.first))
        return Confirmation(detail="Preparing the rollout.")

    @api.post("/states/accept")
    def accept_offer(request: AcceptRequest) -> Confirmation:
        """Add what is on offer as a new state or, under a name that exists, to that state."""
        states, kind = _resolve(view, request)
        view.change(lambda _, now: states.accept_offer(kind, request.offer, request.name, now))
        return Confirmation(detail=f"Added to the states as {request.name}.")

    @api.post("/states/dismiss")
    def dismiss_offer(request: OfferRequest) -> Confirmation:
        """Drop the readings of an offer."""
        states, kind = _resolve(view, request)
        view.change(lambda _, now: states.dismiss_offer(kind, request.offer, now))
        return Confirmation(detail="Dismissed the offer.")


def _add_calibration(api: APIRouter, view: FleetView) -> None:
    @api.post("/calibrations/{device}")
    def calibrate_device(device: str) -> Confirmation:
        """Correct one device by its labels, with no new model for the fleet."""
        calibrator = needed(view.calibrator, "calibrates")
        view.live.call(lambda central, now: look_up(central, device))
        view.change(lambda _, now: calibrator.calibrate(device, now))
        return Confirmation(detail=f"Calibrating {device}.")

    @api.delete("/calibrations/{device}")
    def uncalibrate_device(device: str) -> Confirmation:
        """Let it decide like the others again."""
        calibrator = needed(view.calibrator, "calibrates")
        view.live.call(lambda central, now: look_up(central, device))
        view.change(lambda _, now: calibrator.uncalibrate(device, now))
        return Confirmation(detail=f"Removed the calibration of {device}.")
