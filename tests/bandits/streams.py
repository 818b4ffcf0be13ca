"""Seeded streams whose true accuracies are known, played through the real `Site`.

A reading's values are the states that its experts will give, and the true state is always 0.
"""

import itertools
from collections import deque
from dataclasses import dataclass
from unittest import mock

import numpy as np

from lociq.bandits import partition, saving
from lociq.bandits.experts import Case, Expert
from lociq.bandits.relevance import Cut
from lociq.bandits.site import Site, SiteSettings

CLASSES = tuple("abcd")
SURE = np.eye(len(CLASSES))


def bound(hedge):
    return np.sqrt(hedge.labels * np.log(len(hedge.mistakes)))


def stored(site):
    return saving.FORMAT.unpack(saving.FORMAT.pack(*saving.snapshot(site)))


@dataclass
class Stream:
    contexts: np.ndarray
    accuracy: np.ndarray
    """Of each expert, on each reading."""
    seed: int

    def __post_init__(self):
        rng = np.random.default_rng([self.seed, 1])
        wrong = rng.random(self.accuracy.shape) >= self.accuracy
        self.values = (wrong * rng.integers(1, len(CLASSES), wrong.shape)).astype(np.float32)

    def __len__(self):
        return len(self.values)


def _uniform(readings, contexts, seed):
    return np.random.default_rng(seed).random((readings, contexts))


def _either(first_is_good):
    return np.where(first_is_good[:, None], [0.9, 0.6], [0.6, 0.9])


def step(readings, seed=0, contexts=1):
    """The last context alone says which of two experts is the better."""
    x = _uniform(readings, contexts, seed)
    return Stream(x, _either(x[:, -1] < 0.37), seed)


def waves(readings, seed=0):
    """Three experts whose accuracies cross smoothly, so that some cell is always in doubt."""
    x = _uniform(readings, 1, seed)
    return Stream(x, 0.75 + 0.2 * np.c_[np.sin(7 * x), np.cos(5 * x), 0 * x], seed)


def niche(readings, seed=0):
    x = _uniform(readings, 1, seed)
    return Stream(x, np.c_[0.8 + 0 * x, np.where(abs(x - 0.68) < 0.08, 0.97, 0.55)], seed)


def chequers(readings, seed=0):
    """Two of four contexts matter, and neither does alone."""
    x = _uniform(readings, 4, seed)
    return Stream(x, _either((x[:, 1] < 0.5) ^ (x[:, 3] < 0.5)), seed)


def flat(readings, seed=0):
    return Stream(_uniform(readings, 10, seed), np.tile([0.78, 0.83, 0.75], (readings, 1)), seed)


def devices(readings, seed=0):
    number = (_uniform(readings, 1, seed) * 30).astype(int)
    return Stream(np.char.add("pump", number.astype(str)), _either(number[:, 0] % 3 == 0), seed)


def swap(readings, seed=0):
    """The experts change places two thirds of the way through."""
    x = _uniform(readings, 1, seed)
    return Stream(x, _either((x[:, 0] < 0.5) ^ (np.arange(readings) >= readings * 2 // 3)), seed)


def quarters(readings, seed=0):
    """Each of four experts is good in one quarter of the context."""
    x = _uniform(readings, 1, seed)
    return Stream(x, np.where((4 * x).astype(int) == np.arange(4), 0.92, 0.6), seed)


def witnesses(readings, seed=0):
    """Three devices watch one event, each with two experts and a context of its own."""
    x = _uniform(readings, 3, seed)
    return Stream(x, np.hstack([_either(x[:, i] < 0.5) - 0.08 * i for i in range(3)]), seed)


def expert(index):
    return Expert(f"e{index}", lambda rows: SURE[rows[:, index].astype(int)])


def site_for(stream, teams=None, send=None, **settings):
    """`teams` lists each local learner's experts by number; by default one has them all."""
    experts = range(stream.accuracy.shape[1])
    contexts = tuple(f"x{i}" for i in range(stream.contexts.shape[1]))
    return Site(
        SiteSettings(tuple(map(str, experts)), CLASSES, contexts, **settings),
        {f"team{i}": list(map(expert, team)) for i, team in enumerate(teams or [experts])},
        send,
    )


@dataclass
class Played:
    right: np.ndarray
    regret: np.ndarray
    """Summed up to each reading, by the true accuracies. A peer's expert is not known: NaN."""
    asked: np.ndarray


def play(site, stream, label_every=0, delay=0, rows=None, answers=True, after=lambda now: None):
    """One reading a second. Labels come for every n-th, and for those asked, `delay` later."""
    rows = rows or range(len(stream))
    right, used, asked, due = {}, [], [], deque()
    for row, contexts in zip(rows, stream.contexts[rows].tolist(), strict=True):
        site.tick(row)
        made = site.requests.made
        case = Case("device", row, stream.values[row], site.contexts.point(contexts))
        site.decide(
            case, row, lambda prediction, row=row: right.update({row: prediction.state == 0})
        )
        used.append(
            stream.accuracy[row, int(min(case.predictions)[1:])] if case.predictions else np.nan
        )
        after(row)
        asked.append(site.requests.made)
        if (answers and asked[-1] > made) or (label_every and row % label_every == 0):
            due.append(case)
        if due and due[0].time_s + delay <= row:
            site.learn(due.popleft(), 0, row)
            after(row)
    regret = np.cumsum(stream.accuracy[rows].max(1) - used)
    return Played(np.array([right[row] for row in rows]), regret, np.array(asked))


def exponent(totals, first=1000):
    """The slope of a running total against the readings, both in logarithms."""
    counts = np.geomspace(first, len(totals), 9).round().astype(int)
    return np.polyfit(np.log(counts), np.log(totals[counts - 1]), 1)[0]


def partitioning_all(stream, labels_per_cell, **options):
    """The rival without a relevance test: a full cell is halved along its widest context."""

    def halve(points, marks, unordered):
        if len(points) >= labels_per_cell:
            widest = int(np.ptp(points, axis=0).round(1).argmax())
            return Cut(widest, float(np.median(points[:, widest])))
        return None

    with mock.patch.object(partition, "relevant_cut", halve):
        return play(site_for(stream), stream, **options)


class Pair:
    """Two sites that lend to each other, and the wire between them."""

    def __init__(self, stream, teams):
        self.wire = deque()
        self.cut = False
        self.sites = {
            name: site_for(
                stream,
                [team],
                lambda to, query, name=name: not self.wire.append((name, to, query)),
                borrow_from=(other,),
                lend_to=(other,),
            )
            for (name, other), team in zip(
                itertools.permutations(["north", "south"]), teams, strict=True
            )
        }

    def deliver(self, now):
        while self.wire:
            sender, to, query = self.wire.popleft()
            if not self.cut:
                self.sites[sender].receive(to, self.sites[to].answer(sender, query))


def cooperation(readings, seed=0):
    """For each of two sites with two of four experts: its accuracy alone, and with the other."""
    teams = [(0, 1), (2, 3)]
    streams = [quarters(readings, seed + i) for i in range(2)]
    pair = Pair(streams[0], teams)
    return [
        (
            play(site_for(stream, [team]), stream, label_every=4).right.mean(),
            play(site, stream, label_every=4, after=pair.deliver).right.mean(),
        )
        for site, team, stream in zip(pair.sites.values(), teams, streams, strict=True)
    ]


def hedged(readings, seed=0):
    """Hedge's mistakes, the best local learner's, and the bound on their difference."""
    stream = witnesses(readings, seed)
    site = site_for(stream, [(0, 1), (2, 3), (4, 5)])
    played = play(site, stream, label_every=1)
    return (~played.right).sum(), min(site.hedge.mistakes[:-1]), bound(site.hedge)
