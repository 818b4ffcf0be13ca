"""A partition in the user's words: which contexts matter, and which expert is used where."""

from collections.abc import Iterator

from lociq.bandits.contexts import MISSING, Contexts
from lociq.bandits.partition import Cell, Path
from lociq.bandits.relevance import NAMED_NATS

_LISTED_VALUES = 8


def relevant_contexts(root: Cell, contexts: Contexts) -> list[str]:
    """Those that passed the relevance test beyond doubt in some cell, the clearest first."""
    cuts = {cut for path, _ in root.leaves() for cut, _ in path if cut.nats > NAMED_NATS}
    clearest = sorted(cuts, key=lambda cut: (-cut.nats, cut.context))
    return list(dict.fromkeys(contexts.names[cut.context] for cut in clearest))


def regions(cell: Cell, path: Path = ()) -> Iterator[tuple[Path, list[Cell]]]:
    """The largest cells within which one expert is used throughout, each with its leaves."""
    leaves = [leaf for _, leaf in cell.leaves()]
    if cell.cut and len({leaf.ranking[0] for leaf in leaves}) > 1:
        for taken in (True, False):
            yield from regions(cell.halves[taken], (*path, (cell.cut, taken)))
    else:
        yield path, leaves


def describe(path: Path, contexts: Contexts) -> str:
    """Such as `18.5 < temperature ≤ 24 and device is north, east`."""
    terms = []
    for context in dict.fromkeys(cut.context for cut, _ in path):
        name = contexts.names[context]
        steps = tuple(step for step in path if step[0].context == context)
        terms.append(_among(name, steps, contexts) if steps[0][0].values else _range(name, steps))
    return " and ".join(terms) or "everywhere"


def _range(name: str, steps: Path) -> str:
    above = max((cut.at for cut, taken in steps if not taken), default=None)
    up_to = min((cut.at for cut, taken in steps if taken), default=None)
    if up_to == MISSING:
        return f"{name} is missing"
    if up_to is None:
        return f"{name} is given" if above == MISSING else f"{name} > {above:.6g}"
    start = "" if above in (None, MISSING) else f"{above:.6g} < "
    return f"{start}{name} ≤ {up_to:.6g}"


def _among(name: str, steps: Path, contexts: Contexts) -> str:
    inside = [cut.values for cut, taken in steps if taken]
    outside = {value for cut, taken in steps if not taken for value in cut.values}
    values = sorted(map(contexts.spell, inside[-1] - outside if inside else outside))
    listed = ", ".join(values[:_LISTED_VALUES])
    if len(values) > _LISTED_VALUES:
        listed += f" or {len(values) - _LISTED_VALUES} more"
    return f"{name} is {listed}" if inside else f"{name} is not {listed}"
