"""Groups of devices whose evidence makes one decision."""

import math
from dataclasses import dataclass, field

import numpy as np

from lociq.fleet.events import Report, Status
from lociq.fleet.journal import LatestRun
from lociq.fleet.shadow import DeviceShadow
from lociq.inference.softmax import softmax
from lociq.model.fusion import fuse, group_prior
from lociq.protocol.codebook import STEPS_PER_NAT

_RULED_OUT_NATS = 3.0
"""A member rules out a class that it finds 20 times less likely than its best."""
_BEST_FIRST = (
    Status.LIVE,
    Status.ASLEEP,
    Status.THROTTLED,
    Status.UNKNOWN,
    Status.WAITING,
    Status.STALE,
    Status.OFFLINE,
)


@dataclass(eq=False)
class Group:
    name: str
    members: dict[str, DeviceShadow] = field(default_factory=dict)
    """By role."""
    run: LatestRun = field(default_factory=LatestRun)
    last_state: str | None = None
    shown: Report | None = None
    overruled: tuple[int, float] | None = None
    """A plug-in's state and confidence, shown while every role is present."""

    @property
    def subject(self) -> str:
        return f"group/{self.name}"

    @property
    def kind(self) -> str | None:
        return next((member.kind for member in self.members.values()), None)

    def seat(self, device: DeviceShadow, role: str) -> bool:
        """A role passes to another device only once its holder is offline."""
        holder = self.members.get(role, device)
        if holder is not device and holder.connected:
            return False
        self.unseat(device)
        self.members[role] = device
        return True

    def unseat(self, device: DeviceShadow) -> None:
        self.members = {role: m for role, m in self.members.items() if m is not device}

    def changes(self, state: str | None, now: float) -> list[tuple[float, str]]:
        """What its history lacks, now that it is in `state`. A group has no journal, so a stretch
        without a state is a gap, unless its members' journals show that nothing has changed."""
        if not state:
            self.run.lost_at = now if self.run.lost_at is None else self.run.lost_at
            return []
        lost_at, self.run.lost_at, members = self.run.lost_at, None, self.members.values()
        if lost_at is not None and self.run.state:
            is_calm = not any(m.history.is_behind or m.run.changed_at >= lost_at for m in members)
            if not (is_calm and state == self.run.state and self.run.class_since is not None):
                return [(lost_at, ""), (now, state)]
        if state == self.run.state:
            return []
        began_at = min((m.run.changed_at for m in members if m.run.state == state), default=now)
        return [(began_at, state)]

    def report(self, now: float) -> Report:
        """Decide on a class from the members that are present. Each absent one lowers the
        confidence."""
        statuses = [member.status for member in self.members.values()]
        status = min(statuses, key=_BEST_FIRST.index, default=Status.OFFLINE)
        # Throttled members cannot tell of a change, and would outvote one that can.
        counted = (status,) if status is Status.THROTTLED else (Status.LIVE, Status.ASLEEP)
        present = [
            (member.loaded_model, member.evidence.score)
            for member, own_status in zip(self.members.values(), statuses, strict=True)
            if own_status in counted
            and member.evidence.current
            and member.loaded_model
            and member.evidence.score is not None
        ]
        faults = [
            f"{role}: {member.problems['input']}"
            for role, member in self.members.items()
            if member.connected and "input" in member.problems
        ]
        if not present:
            last = self.shown or Report(self.subject, now, status, None, 0.0, "", "")
            decided = self.last_state, last.confidence, last.model
            return Report(self.subject, now, status, *decided, "; ".join(faults), self.kind or "")
        model = present[0][0].model
        # While a rollout changes the classes, scores over the old and the new cannot be added.
        present = [(e, score) for e, score in present if e.model.classes == model.classes]
        evidence = [
            (loaded_model.role.weight, score / STEPS_PER_NAT) for loaded_model, score in present
        ]
        score = fuse(group_prior(model), evidence)
        probabilities = softmax(score)
        # At a change, one member tells before the others. The sum of their evidence may then
        # favour a third class that each of them rules out.
        is_possible = np.max([own - own.max() for _, own in evidence], axis=0) > -_RULED_OUT_NATS
        weights = model.roles[0].part.codebook.class_weight
        state = int(np.where(is_possible, score + np.log(weights), -np.inf).argmax())
        heard = {loaded_model.role.name for loaded_model, _ in present}
        absent = [role.name for role in model.roles if role.name not in heard]
        confidence = float(probabilities[state]) * math.sqrt(len(heard) / len(model.roles))
        if self.overruled and not absent:
            state, confidence = self.overruled
        lacking = [f"nothing current from {', '.join(absent)}"] if absent else []
        self.last_state, problem = model.classes[state], "; ".join(lacking + faults)
        decided = self.last_state, round(confidence, 3), model.id
        return Report(self.subject, now, status, *decided, problem, self.kind or "")
