"""The models that the central knows, each device's kind, and the model that it should run."""

from collections.abc import Iterable, Mapping

from lociq.common.errors import LociqError
from lociq.fleet.loaded import LoadedModel
from lociq.fleet.plans import Registration, RolloutPlan, RolloutStage
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.parsing.selection import absent

LEAST_SHARE_OF_COLUMNS = 0.5
"""A device with fewer of a model's columns is of another kind. One with more has failed sensors."""
_UNREGISTERED = Registration()


class Catalog:
    def __init__(self, models: Model | Mapping[str, Model], shared: bool = False) -> None:
        """A model that comes alone is of the kind without a name, "".

        In a `shared` fleet, other centrals have the rest of the devices.
        """
        self._shared = shared
        self.plans: dict[str, RolloutPlan] = {}
        self.registry: dict[str, Registration] = {}
        """By subject."""
        self._loaded: dict[int, LoadedModel] = {}
        for kind, model in ({"": models} if isinstance(models, Model) else models).items():
            self.follow(RolloutPlan(model), kind)
        self.expects_new_kinds = not self.plans

    @property
    def needs_columns(self) -> bool:
        """Whether devices may be of several kinds. If not, they need not tell their columns."""
        return self.expects_new_kinds or len(self.plans) > 1

    @property
    def period_s(self) -> float:
        """The time between two readings, of the fastest kind."""
        return min((plan.current.period_s for plan in self.plans.values()), default=1.0)

    def follow(self, plan: RolloutPlan, kind: str = "") -> None:
        for model in plan.models:
            self.learn(model)
        self.plans[kind] = plan

    def learn(self, model: Model) -> None:
        """Be able to follow devices that run `model`."""
        self._loaded |= {role.part.id: LoadedModel(model, role) for role in model.roles}

    def forget_all_but(self, in_use: Iterable[int]) -> None:
        models = (model for plan in self.plans.values() for model in plan.models)
        kept = {role.part.id for model in models for role in model.roles}.union(in_use)
        self._loaded = {key: value for key, value in self._loaded.items() if key in kept}

    def loaded_model(self, part_id: int) -> LoadedModel | None:
        return self._loaded.get(part_id)

    def plan_of(self, device: DeviceShadow) -> RolloutPlan | None:
        return None if device.kind is None else self.plans.get(device.kind)

    def plan_for(self, kind: str) -> RolloutPlan:
        if kind not in self.plans:
            raise LociqError(f"there is no model of the kind {kind!r}")
        return self.plans[kind]

    def deployed(
        self,
        kind: str,
        model: Model,
        devices: Mapping[str, DeviceShadow],
        percent: int = 100,
        first: Iterable[str] = (),
        tags: Iterable[str] = (),
    ) -> RolloutPlan:
        """The plan that would roll `model` out. A kind's first model goes to all of it."""
        if kind not in self.plans:
            return RolloutPlan(model)
        subjects = (device.subject for device in devices.values() if device.kind == kind)
        return self.plans[kind].deployed(model, RolloutStage.of(percent, subjects, first, tags))

    def wanted(self, device: DeviceShadow) -> LoadedModel | None:
        """None if there is an `obstacle`. A group's members all get the same model."""
        if not (plan := self.plan_of(device)):
            return None
        model, subject = plan.current, device.subject
        if plan.candidate and plan.stage.holds(subject, self._registration(subject).tags):
            model = plan.candidate
        return next((self._loaded[r.part.id] for r in model.roles if r.name == device.role), None)

    def obstacle(self, device: DeviceShadow) -> str:
        """Why no model is wanted on the device. In a fleet with no models, that is no problem."""
        if plan := self.plan_of(device):
            roles = ", ".join(role.name for role in plan.current.roles)
            remedy = (
                f"its --role must be one of {roles}" if roles else "leave out --group and --role"
            )
            return f"the model has no role {device.role!r}; {remedy}"
        if device.kind is not None or not self.plans:
            return f"there is no model of its kind, {device.kind}" if self.plans else ""
        if len(kinds := self._fitting_kinds(device)) > 1:
            return f"it could be of the kinds {', '.join(map(repr, kinds))}; name one with --kind"
        if not device.columns:
            return ""  # it will tell them once it has a reading
        nearest = max(self.plans, key=lambda kind: self._fit(device, kind))
        lacking = absent(self._columns(nearest, device.role), device.columns)
        return f"no model reads its columns; the nearest needs {', '.join(lacking[:8])}"

    def kind_of(self, device: DeviceShadow) -> str | None:
        """The operator's word comes first, then the device's own, and then its columns."""
        kinds = self._fitting_kinds(device)
        named = self._registration(device.id).kind or self._registration(device.subject).kind
        # The kind without a name serves any device that it fits, whatever that calls itself.
        if (named := named or device.named_kind) and (named in self.plans or "" not in kinds):
            return named
        if len(kinds) == 1:
            return kinds[0]
        # Where its columns do not settle it, a device keeps the kind of the model that it runs.
        if device.loaded_model:
            running = device.loaded_model.model.id
            for kind in sorted(kinds or self.plans, key=lambda kind: kind != device.kind):
                if kind == device.kind or any(m.id == running for m in self.plans[kind].models):
                    return kind
        return None

    def _fitting_kinds(self, device: DeviceShadow) -> list[str]:
        """Those that fit best. If the device is not going to tell its columns, its role counts."""
        if not device.columns:
            if self.needs_columns:
                return []
            return [k for k in self.plans if self._columns(k, device.role)] or list(self.plans)
        fits = {kind: self._fit(device, kind) for kind in self.plans}
        best = max(fits.values(), default=(0.0, 0))
        return [k for k, fit in fits.items() if fit == best and fit[0] >= LEAST_SHARE_OF_COLUMNS]

    def _fit(self, device: DeviceShadow, kind: str) -> tuple[float, int]:
        """The share of the model's columns that the device has, and their number."""
        columns = self._columns(kind, device.role) or self.plans[kind].current.inputs
        count = len(columns) - len(absent(columns, device.columns))
        return count / len(columns), count

    def _columns(self, kind: str, role: str) -> tuple[str, ...]:
        return next((r.part.columns for r in self.plans[kind].current.roles if r.name == role), ())

    def _registration(self, subject: str) -> Registration:
        return self.registry.get(subject, _UNREGISTERED)
