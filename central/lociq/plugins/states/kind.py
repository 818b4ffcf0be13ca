"""All that is held for one kind of device, and how it is shown."""

from dataclasses import replace

from lociq.common.errors import LociqError
from lociq.fleet.host import PluginHost
from lociq.fleet.layout import Layout
from lociq.plugins.jobs import JobSlot
from lociq.plugins.states import work
from lociq.plugins.states.draft import renamed
from lociq.plugins.states.editor import StateEditor
from lociq.plugins.states.runs import Run
from lociq.plugins.states.sampler import Sampler
from lociq.plugins.states.unknown import UnknownStretches
from lociq.plugins.states.views import KindView, StateView
from lociq.traces.trace import Trace

_Offers = list[tuple[StateView, list[Run]]]


class DeviceKind:
    def __init__(self, host: PluginHost, name: str) -> None:
        self.name = name
        self.editor = StateEditor(host, name)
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
        return self._unknown

    def offered_runs(self, offer_id: str) -> list[Run]:
        held = {run.id for run in self.unknown.runs} if self.unknown else set()
        for view, runs in self._offers:
            if view.id == offer_id and offer_id in held:
                return runs
        raise LociqError(f"there is no offer {offer_id!r}; the offers have changed, so look again")

    def view(self, devices: int, now: float) -> KindView:
        """Descriptions are worked out only for somebody who looks."""
        self._describe(now)
        editor, plan, draft = self.editor, self.editor.plan, self.editor.draft
        columns = self.sampler.columns if self.sampler else ()
        columns = draft.trace.features if draft else plan.current.inputs if plan else columns
        described = {view.name: view for view in self._states}
        alarms = self.alarm_states()
        states = [
            replace(described.get(name) or StateView(name), alarm=name in alarms)
            for name in dict.fromkeys(editor.names.values())
        ]
        held = {run.id for run in self.unknown.runs} if self.unknown else set()
        return KindView(
            self.name,
            list(columns),
            devices,
            plan is not None,
            self.sampler.view() if self.sampler else None,
            editor.busy or ("describing the states" if self._jobs.busy else ""),
            editor.problem,
            editor.is_rolled_out,
            states,
            [view for view, _ in self._offers if view.id in held],
        )

    def alarm_states(self) -> set[str]:
        plan = self.editor.plan
        return {plan.name_of(each) if plan else each for each in self.editor.alarm_classes}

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
