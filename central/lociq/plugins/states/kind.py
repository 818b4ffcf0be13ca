"""All that is held for one kind of device, and how it is shown."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from lociq.common.errors import LociqError
from lociq.fleet.host import PluginHost
from lociq.fleet.layout import Layout
from lociq.fleet.shadow import DeviceShadow
from lociq.plugins.jobs import JobSlot
from lociq.plugins.states import work
from lociq.plugins.states.draft import renamed
from lociq.plugins.states.editor import StateEditor
from lociq.plugins.states.runs import Run
from lociq.plugins.states.sampler import Sampler
from lociq.plugins.states.unknown import UnknownStretches
from lociq.plugins.states.views import KindView, StageView, StateView
from lociq.traces.trace import Trace

_Offers = list[tuple[StateView, list[Run]]]


class DeviceKind:
    def __init__(self, host: PluginHost, name: str, on_edit: Callable[[], None]) -> None:
        self.name = name
        self.editor = StateEditor(host, name, on_edit)
        self.sampler: Sampler | None = None
        """For a kind that started with no model."""
        self._unknown: UnknownStretches | None = None
        self._model_id = ""
        self._jobs = JobSlot(host)
        self._states: list[StateView] = []
        self._described: tuple[Trace | None, dict[str, str]] = None, {}
        """The draft's trace and its shown names, from which `_states` were made."""
        self._offers: _Offers = []
        self._offered_from: list[Run] = []

    @property
    def unknown(self) -> UnknownStretches | None:
        """None without a model, and for groups. A model with other features starts it afresh."""
        plan = self.editor.plan
        if not plan or plan.current.fused:
            return None
        if plan.current.id != self._model_id:
            self._model_id, features = plan.current.id, Layout(plan.current).features
            if not (self._unknown and self._unknown.features == features):
                self._unknown = UnknownStretches(features, plan.current.period_s)
            self._unknown.ask_anew()
        return self._unknown

    def take_unknown(self, run: Run) -> bool:
        """Return whether it was kept. What has been accepted is not offered again."""
        draft, unknown = self.editor.draft, self.unknown
        return bool(unknown and not (draft and draft.has_added(run)) and unknown.take(run))

    def add(self, runs: Sequence[Run], name: str, now: float) -> None:
        """Add readings to a state, and take all that are like them off offer."""
        self.editor.add(runs, name, now)
        draft, ids = self.editor.draft, {run.id for run in runs}
        if draft and self.unknown:
            gone = self.unknown.remove(lambda run: run.id in ids or draft.has_added(run), now)
            self.editor.keep_for_undo(gone)

    def accept(self, offer_id: str, name: str, now: float) -> None:
        """The name may be that of a state there is. The devices get it with the next rollout."""
        self.add(self._offered_runs(offer_id), name, now)

    def dismiss(self, offer_id: str, now: float) -> None:
        ids = {run.id for run in self._offered_runs(offer_id)}
        assert self.unknown
        self.editor.note("dismissing an offer")
        self.editor.keep_for_undo(self.unknown.remove(lambda run: run.id in ids, now))

    def undo(self, now: float) -> str:
        """Return what was undone."""
        edit, unknown = self.editor.undo(now), self.unknown
        if unknown and edit.runs and edit.runs[0].rows.shape[1] == len(unknown.features):
            unknown.runs = [*edit.runs, *unknown.runs]
        return edit.text

    def view(self, devices: Sequence[DeviceShadow], now: float) -> KindView:
        """Descriptions are worked out only for somebody who looks."""
        self._describe(now)
        editor, plan, draft = self.editor, self.editor.plan, self.editor.draft
        columns = self.sampler.columns if self.sampler else ()
        columns = draft.trace.features if draft else plan.current.inputs if plan else columns
        described = {view.name: view for view in self._states}
        alarms = editor.alarm_states
        states = [
            replace(described.get(name) or StateView(name), alarm=name in alarms, merged=parts > 1)
            for name, parts in Counter(editor.names.values()).items()
        ]
        stage = None
        if plan and (staged := plan.candidate):
            running = sum(bool(d.shown and d.shown.model == staged.id) for d in devices)
            is_edit = bool(draft) and editor.is_made_of(staged)
            stage = StageView(staged.id, str(plan.stage), running, is_edit)
        return KindView(
            self.name,
            list(columns),
            len(devices),
            plan is not None,
            self.sampler.view() if self.sampler else None,
            editor.busy or ("describing the states" if self._jobs.busy else ""),
            editor.problem,
            editor.is_made_of(plan.current if plan else None),
            states,
            [view for view, _ in self._standing_offers()],
            stage,
            edit.text if (edit := editor.last_edit) else "",
            plan.current.rules_text if plan else "",
            work.findings(draft.trace) if draft and not draft.model_id else "",
        )

    def _standing_offers(self) -> _Offers:
        held = {run.id for run in self.unknown.runs} if self.unknown else set()
        return [(view, runs) for view, runs in self._offers if view.id in held]

    def _offered_runs(self, offer_id: str) -> list[Run]:
        for view, runs in self._standing_offers():
            if view.id == offer_id:
                return runs
        raise LociqError(f"there is no offer {offer_id!r}; the offers have changed, so look again")

    def _describe(self, now: float) -> None:
        draft, names, unknown = self.editor.draft, self.editor.names, self.unknown
        trace, runs = draft.trace if draft else None, unknown.runs if unknown else []
        has_states = trace is self._described[0] and names == self._described[1]
        has_offers = runs is self._offered_from or not (runs or self._offered_from)
        if self._jobs.busy or (has_states and has_offers):
            return
        self._described, self._offered_from = (trace, names), runs
        states, offers = self._states, self._offers

        def job() -> tuple[list[StateView], _Offers]:
            return (
                states if has_states or not trace else work.state_views(renamed(trace, names)),
                offers if has_offers or not unknown else work.offers(unknown.features, runs),
            )

        def done(result: tuple[list[StateView], _Offers], now: float) -> None:
            self._states, self._offers = result
            self._describe(now)

        def failed(error: Exception, now: float) -> None:
            self.editor.problem = f"describing the states failed: {error}"

        self._jobs.submit(job, done, now, failed)
