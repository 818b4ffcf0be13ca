"""The models that the central knows, each device's kind, and the model that it should run."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

from lociq.common.errors import LociqError
from lociq.fleet.loaded import LoadedModel
from lociq.fleet.plans import Registration, RolloutPlan, RolloutStage
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.parsing.selection import absent

LEAST_SHARE_OF_COLUMNS = 0.5
"""A device with fewer of a model's columns is of another kind. One with more has failed sensors."""
SAME_KIND_SHARE = 0.75
"""Devices that name no kind are of one kind if they share so much of their columns."""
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
        for role in model.roles:
            if role.name == device.role:
                return self._loaded[role.part.id]
        return None

    def obstacle(self, device: DeviceShadow) -> str:
        """Why no model is wanted on the device. In a fleet with no models, that is no problem."""
        if plan := self.plan_of(device):
            roles = ", ".join(role.name for role in plan.current.roles)
            remedy = (
                f"its --role must be one of {roles}" if roles else "leave out --group and --role"
            )
            return f"the model has no role {device.role!r}; {remedy}"
        if named := self._named_kind(device):
            return f"there is no model of its kind, {named}" if self.plans else ""
        if len(kinds := self._fitting_kinds(device)) > 1:
            return f"it could be of the kinds {', '.join(map(repr, kinds))}; name one with --kind"
        kinds = [kind for kind, plan in self.plans.items() if not plan.columns]
        if not (kinds and device.columns):
            return ""  # it has yet to tell its columns, or waits for a model of its own
        nearest = max(kinds, key=lambda kind: self._fit(device, kind))
        lacking = lacking_columns(self._columns(nearest, device.role), device.columns)
        return f"no model reads its columns; the nearest needs {lacking}"

    def kind_of(self, device: DeviceShadow) -> str | None:
        """The operator's word comes first, then the device's own, the kind that it has, and last
        its columns."""
        named = self._named_kind(device)
        if device.loaded_model and device.kind in self.plans and not (named or device.columns):
            return device.kind
        kinds = self._fitting_kinds(device)
        # The kind without a name serves any device that it fits, whatever that calls itself.
        if named and (named in self.plans or "" not in kinds):
            return named
        own = self._own_kind(device, kinds)
        if own is None or (named and own not in self.plans):
            return kinds[0] if len(kinds) == 1 else None
        return kinds[0] if len(kinds) == 1 and self._must_move(device, own, kinds[0]) else own

    def _named_kind(self, device: DeviceShadow) -> str:
        for subject in (device.id, device.subject) if self.registry else ():
            if kind := self._registration(subject).kind:
                return kind
        return device.named_kind

    def _own_kind(self, device: DeviceShadow, fitting: list[str]) -> str | None:
        """The kind that it has or, on a new database, that of the model which it runs."""
        plan = self.plan_of(device)
        if plan and (device.loaded_model or plan.columns or device.kind in fitting):
            return device.kind
        if device.loaded_model:
            for kind in (*fitting, *self.plans):
                if device.loaded_model.model.id in (model.id for model in self.plans[kind].models):
                    return kind
        return None if plan else device.kind or None

    def _must_move(self, device: DeviceShadow, own: str, other: str) -> bool:
        """Sharing some columns with another kind is no reason. It needs all of that model's."""
        if not device.columns:
            return False
        share, count = self._fit(device, other)
        if own in self.plans:  # a kind that was only a guess, made before it told its columns
            own_share, own_count = self._fit(device, own)
            return own_share < 1 == share and count >= own_count
        # Two centrals give different names to the same kind, until one of them has a model for it.
        return self._shared if self.plans[other].columns else share == 1

    def _fitting_kinds(self, device: DeviceShadow) -> list[str]:
        """Those that fit best. If the device is not going to tell its columns, its role counts."""
        if not device.columns:
            if self.needs_columns:
                return []
            return [k for k in self.plans if self._columns(k, device.role)] or list(self.plans)
        fits = {
            kind: self._fit(device, kind)
            for kind, plan in self.plans.items()
            if not plan.columns or likeness(plan.columns, device.columns) >= SAME_KIND_SHARE
        }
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


def likeness(first: Collection[str], second: Collection[str]) -> float:
    """The share of all their columns that both have."""
    return len({*first} & {*second}) / len({*first, *second})


def lacking_columns(wanted: Sequence[str], columns: Sequence[str]) -> str:
    """The first few, each with the nearest name among `columns`. Empty if none is lacking."""
    spare = [name for name in columns if name not in wanted]
    nearest = {name: get_close_matches(name, spare, 1) for name in absent(wanted, columns)[:8]}
    return ", ".join(
        f"{name} (did you mean {near[0]}?)" if near else name for name, near in nearest.items()
    )
