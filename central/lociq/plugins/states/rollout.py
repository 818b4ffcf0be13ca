"""An operator's request for a rollout. The page, the API and `lociq rollout` all check it here."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from lociq.common.errors import LociqError
from lociq.fleet.catalog import lacking_columns
from lociq.fleet.plans import RolloutPlan, RolloutStage
from lociq.model.model import Model
from lociq.model.rules import missing_columns

Members = Mapping[str, tuple[str, ...]]
"""A kind's subjects, each with the columns that it has told."""


@dataclass(frozen=True)
class Rollout:
    percent: int | None = None
    """By default all of the kind, unless some are named or tagged."""
    first: Collection[str] = ()
    tags: Collection[str] = ()
    replace: bool = False
    """Even if another model is staged."""
    force: bool = False
    """Even if the devices seem to lack some of the model's columns."""

    def plan(self, before: RolloutPlan | None, model: Model, members: Members) -> RolloutPlan:
        stage = self.stage(before, model.id, members)
        told = Counter(filter(None, members.values()))
        if not (self.force or (before and model.id in before.ids)):
            check_columns(model, told, before)
        if not before:
            return RolloutPlan(model, columns=max(told, key=lambda own: told[own], default=()))
        if model.id == before.current.id and stage.percent < 100:
            raise LociqError(f"{model.id} is the fleet's model already; stage another")
        return before.deployed(model, stage)

    def stage(self, before: RolloutPlan | None, model_id: str, members: Members) -> RolloutStage:
        """If this model is staged already, those that were named or tagged stay in its stage."""
        old = RolloutStage()
        if before and before.candidate and before.candidate.id == model_id:
            old = before.stage
        elif before and before.candidate and not self.replace:
            raise LociqError(
                f"model {before.candidate.id} is staged on {before.stage}; roll it out to all, "
                "withdraw it, or add --replace"
            )
        percent = self.percent
        if percent is None:
            percent = old.percent if self.first or self.tags else 100
        if percent < 100 and not before:
            raise LociqError("a kind's first model goes to all of it; leave out the stage")
        if strangers := set(self.first) - members.keys():
            raise LociqError(f"the kind has no {min(strangers)!r}; `lociq devices` lists them")
        return RolloutStage.of(percent, members, {*old.first, *self.first}, {*old.tags, *self.tags})


def check_columns(
    model: Model, told: Collection[tuple[str, ...]], before: RolloutPlan | None
) -> None:
    """Devices tell their columns only where that settles their kind. Else their model has to."""
    known = [*told] or [each.inputs for each in (before.models if before else ())]
    columns = tuple(dict.fromkeys(name for each in known for name in each))
    if columns and (lacking := lacking_columns(model.inputs, columns)):
        fault = missing_columns(model, columns) or f"the new model reads {lacking}"
        source = "No device has told of it" if told else "The fleet's model does not read it"
        raise LociqError(
            f"{fault}. {source}; add --force if the devices have it, or --kind NAME for a new kind"
        )
