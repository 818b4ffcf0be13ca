"""From the name that an operator typed to a class."""

from collections.abc import Iterable
from difflib import get_close_matches

from lociq.common.errors import LociqError
from lociq.fleet.plans import RolloutPlan
from lociq.traces.names import class_key


class UnknownStateError(LociqError):
    """It may be a typing error, so the operator has to say that it is not."""

    def __init__(self, name: str, nearest: str | None, states: Iterable[str]) -> None:
        self.nearest = nearest
        hint = f"did you mean {nearest!r}?" if nearest else f"there are {', '.join(states)}."
        super().__init__(
            f'there is no state {name!r}; {hint} For a new state add --new, or "new": true'
        )


def class_for(name: str, classes: Iterable[str], plan: RolloutPlan | None, new: bool) -> str:
    """The one of `classes` that is, or was, shown under this name, whatever its case.

    A `new` name is its own class. Before there is a model, so is any that is unlike the others.
    """
    shown = {each: plan.name_of(each) if plan else each for each in classes}
    former = plan.naming.former.items() if plan else ()
    known = [(each, each) for each in shown] + [pair for pair in former if pair[1] in shown]
    known += [(own, each) for each, own in reversed(shown.items())]
    by_key = {class_key(own): each for own, each in known}
    if found := dict(known).get(name) or by_key.get(class_key(name)):
        return found
    near = get_close_matches(class_key(name), by_key, 1, 0.6 if plan else 0.8)
    if new or not (plan or near):
        return name
    nearest = shown[by_key[near[0]]] if near else None
    raise UnknownStateError(name, nearest, dict.fromkeys(shown.values()))
