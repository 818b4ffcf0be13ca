"""Choosing a recipe by how it does on held-out rows.

First comes the best plain table, which settles the scaling; then the best trees; then the
share of each in a blend. Plain tables extrapolate when a sensor drifts and trees follow curved
boundaries, so the two fail in different places.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from lociq.model import margins
from lociq.model.examples import prepare
from lociq.model.fit import draft
from lociq.model.folds import LabelledRows
from lociq.model.hyperparameters import ComponentSpec, Hyperparameters, Scaling
from lociq.model.scoring import Evidence, Scorer

_PLAIN = (
    ComponentSpec("student", "whitened", 0.03),
    ComponentSpec("student", "whitened", 0.001),
    ComponentSpec("student", "kl3"),
    ComponentSpec("student", "none"),
    ComponentSpec("counts", "none"),
    ComponentSpec("logistic", "none", 0.01),
    ComponentSpec("logistic", "none", 0.001),
)
_TREES = (
    ComponentSpec("trees", "whitened"),
    ComponentSpec("trees", "none"),
    ComponentSpec("trees", "none", depth=2),
)
_ONE_STATE = Hyperparameters(ingredients=(ComponentSpec("counts", "none", components=1),))
"""With nothing to tell apart, the smallest codebook will do. The input checks do the work."""
_PLAIN_SIZES = (4, 8, 16, 24, 32)
_TREE_SIZES = (24, 32)
"""Fewer trees often validate as well, but lean on one or two sensors, and fail when those drift."""
_PENALTY_PER_COMPONENT = 1e-4
"""A component costs bits in every frame and bytes in every download."""
_PLAIN_SHARES = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_USUAL_PLAIN_SHARE = 0.3
_PENALTY_PER_SHARE = 0.05
"""A few held-out episodes can flatter either side, so a lopsided blend has to win by this."""
_WORTH_A_MARGIN = 0.005
"""Held-out rows of the same unit cannot show what a margin gains on the next."""
_FLAWLESS_BRIER = 0.001
_FEW_ROWS, _POOR_BRIER = 200, 0.2
"""So few rows can show that trees are better only where plain tables do poorly."""
_BALANCES = (0.0, 0.25, 0.5, 0.75, 1.0)
_PENALTY_PER_BALANCE = 0.001
_MOST_ROWS = 12_000
_MOST_CELLS = 2_500_000


@dataclass(frozen=True)
class Candidate:
    recipe: Hyperparameters
    evidence: Evidence
    """Calibrated, and for each row from a fit that did not see it."""
    score: float


def rows_for_search(rows: LabelledRows) -> LabelledRows:
    """Few enough to bound the search's time, and the same rows for every role of a group."""
    return rows.thinned(min(_MOST_ROWS, _MOST_CELLS // max(rows.values.shape[1], 4 * rows.classes)))


def choose(rows: LabelledRows) -> Candidate:
    if rows.classes == 1:
        return Candidate(_ONE_STATE, np.zeros((len(rows.labels), 1), np.float32), 1.0)
    scorer = Scorer(rows)
    simple = _thresholds(rows, scorer)
    if simple and scorer.brier(simple.evidence) < _FLAWLESS_BRIER:
        return simple
    scalings: tuple[Scaling, ...] = ("standard", "roots")
    plain = _best(c for scaling in scalings for c in _candidates(rows, scorer, scaling, _PLAIN))
    best = plain
    if len(rows.labels) >= _FEW_ROWS or scorer.brier(plain.evidence) > _POOR_BRIER:
        trees = _best(_candidates(rows, scorer, plain.recipe.scaling, _TREES))
        best = _best(_blend(scorer, plain, trees, share) for share in _PLAIN_SHARES)
    return simple if simple and simple.score > best.score - _WORTH_A_MARGIN else best


def _thresholds(rows: LabelledRows, scorer: Scorer) -> Candidate | None:
    """Tried on a lone column, or on a few among which is one like a machine's power."""
    width, columns = rows.values.shape[1], np.nan_to_num(rows.values.T, posinf=0, neginf=0)
    if width > margins.MOST_COLUMNS or not (
        width == 1 or any(margins.is_logarithmic(column, rows.labels) for column in columns)
    ):
        return None
    return _best(_candidates(rows, scorer, "standard", (ComponentSpec("thresholds", "none"),)))


def quick_score(rows: LabelledRows) -> float:
    """The score of one cheap recipe, for comparing sets of features."""
    return _best(_candidates(rows, Scorer(rows), "roots", _PLAIN[:1])).score


def balanced(rows: LabelledRows, best: Candidate) -> Candidate:
    """Flatten the prior as far as it pays.

    Regret adds up log odds, so it counts the prior again with every reading. Where readings are
    ambiguous and states last long, that buries the rarer states.
    """
    scorer = Scorer(rows)
    lift = (-rows.log_prior * np.isin(np.arange(rows.classes), rows.labels)).astype(np.float32)
    trials = ((balance, best.evidence + balance * lift) for balance in _BALANCES)
    return _best(
        Candidate(
            replace(best.recipe, balance=balance),
            evidence,
            scorer.score(evidence) - _PENALTY_PER_BALANCE * balance,
        )
        for balance, evidence in trials
    )


def _best(candidates: Iterator[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.score)


def _candidates(
    rows: LabelledRows, scorer: Scorer, scaling: Scaling, ingredients: tuple[ComponentSpec, ...]
) -> Iterator[Candidate]:
    folds = []
    for held in rows.held_out():
        seen = rows.take(~held)
        examples = prepare(seen.values, seen.labels, seen.worth, rows.classes, scaling)
        folds.append((held, examples, examples.scaler.apply(rows.values[held])))
    for spec in tqdm(ingredients, "comparing recipes", leave=False, disable=None, delay=1):
        drafts = [draft(examples, spec) for _, examples, _ in folds]
        most = max(len(fitted.components) for fitted in drafts)
        fewer = _TREE_SIZES if spec.tables == "trees" else _PLAIN_SIZES
        sizes = [size for size in fewer if size < most] + [most]
        stages = np.empty((len(sizes), len(rows.labels), rows.classes), np.float32)
        for (held, _, scaled), fitted in zip(folds, drafts, strict=True):
            stages[:, held] = fitted.evidence(scaled, sizes)
        for size, evidence in zip(sizes, stages, strict=True):
            # At worst, naive Bayes counts the same evidence once for each component.
            repeats = size if spec.tables in ("student", "counts") else 1
            recipe = Hyperparameters(scaling, (replace(spec, components=size),))
            yield _calibrated(scorer, recipe, evidence, least=0.25 / repeats)


def _blend(scorer: Scorer, plain: Candidate, trees: Candidate, plain_share: float) -> Candidate:
    ingredients = tuple(
        replace(spec, sharpness=spec.sharpness * share)
        for candidate, share in ((plain, plain_share), (trees, 1 - plain_share))
        for spec in candidate.recipe.ingredients
        if share
    )
    evidence = plain.evidence * plain_share + trees.evidence * (1 - plain_share)
    calibrated = _calibrated(
        scorer, replace(plain.recipe, ingredients=ingredients), evidence, least=0.5
    )
    penalty = _PENALTY_PER_SHARE * abs(plain_share - _USUAL_PLAIN_SHARE)
    return replace(calibrated, score=calibrated.score - penalty)


def _calibrated(
    scorer: Scorer, recipe: Hyperparameters, evidence: Evidence, least: float
) -> Candidate:
    """`least` bounds the factor, since misleading folds could otherwise leave a model that never
    announces a change."""
    factor = scorer.sharpness(evidence, least)
    evidence = evidence * np.float32(factor)
    ingredients = tuple(replace(i, sharpness=i.sharpness * factor) for i in recipe.ingredients)
    score = scorer.score(evidence) - _PENALTY_PER_COMPONENT * sum(i.components for i in ingredients)
    return Candidate(replace(recipe, ingredients=ingredients), evidence, score)
