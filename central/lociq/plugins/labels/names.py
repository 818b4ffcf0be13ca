"""From the name that an operator typed to a class."""

from lociq.common.errors import LociqError
from lociq.fleet.plans import MAX_STATE_NAME, RolloutPlan
from lociq.traces.names import class_key


def class_for(name: str, plan: RolloutPlan | None) -> str:
    """The class that is shown under this name, whatever its case. A new name is its own class."""
    name = checked_state_name(name)
    if not plan:
        return name
    shown = {class_key(state): state for state in plan.states}
    if found := plan.class_of(name) or plan.class_of(shown.get(class_key(name), "")):
        return found
    if name in plan.names:
        raise LociqError(f"the state {name!r} is now called {plan.names[name]!r}; use that name")
    return name


def checked_state_name(name: str) -> str:
    name = name.strip()
    if not (0 < len(name) <= MAX_STATE_NAME and name.isprintable()):
        raise LociqError(
            f"{name!r:.80} cannot name a state; use 1 to {MAX_STATE_NAME} printable characters"
        )
    return name
