import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.model.axes import rotate
from lociq.model.examples import MAX_COLUMNS, prepare, thin
from lociq.model.fit import draft, fit_codebook
from lociq.model.hyperparameters import ComponentSpec, Hyperparameters
from lociq.protocol.codebook import STEPS_PER_NAT
from tests.model.problems import accuracy, blobs, posteriors

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

INGREDIENTS = (
    ComponentSpec("student", "whitened"),
    ComponentSpec("student", "kl3"),
    ComponentSpec("counts", "none"),
    ComponentSpec("logistic"),
    ComponentSpec("trees", "whitened", components=12),
    ComponentSpec("trees", "none", depth=2, components=24),
)
RECIPES = [Hyperparameters("roots", (each,)) for each in INGREDIENTS] + [
    Hyperparameters("standard", INGREDIENTS)
]
every_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))


def examples_of(values, labels, scaling="standard"):
    return prepare(values, labels, np.ones(len(labels)), labels.max() + 1, scaling)


def correlated():
    values, labels = blobs(900, columns=5)
    return values @ np.random.default_rng(1).normal(size=(5, 5)).astype(np.float32), labels


def test_kl3_is_uncorrelated_within_classes_and_ranked_by_j():
    values, labels = correlated()
    examples = examples_of(values, labels)
    rotated = examples.scaled @ rotate(examples, "kl3", 1e-9)
    means = np.array([rotated[labels == c].mean(axis=0) for c in range(3)])
    inside = rotated - means[labels]
    assert np.corrcoef(inside.T) == pytest.approx(np.eye(5), abs=0.02)
    assert (np.diff(means.var(axis=0) / inside.var(axis=0)) < 0).all()


def test_whitened_axes_are_fishers_discriminants():
    values, labels = correlated()
    examples = examples_of(values, labels)
    ours = examples.scaled @ rotate(examples, "whitened", 1e-9)
    theirs = LinearDiscriminantAnalysis().fit_transform(values, labels)
    assert np.abs(np.corrcoef(ours.T, theirs.T)[:2, 2:]) == pytest.approx(np.eye(2), abs=0.01)


def test_logistic_tables_agree_with_scikit_learn():
    values, labels = blobs(noise=0.8)
    standard = examples_of(values, labels).standard
    peer = LogisticRegression(C=1 / (0.01 * len(labels))).fit(standard, labels)
    codebook = fit_codebook(
        values, labels, 3, Hyperparameters("standard", (ComponentSpec("logistic"),))
    )
    assert np.abs(posteriors(codebook, values) - peer.predict_proba(standard)).mean() < 0.015


def test_trees_follow_a_boundary_that_no_axis_shows():
    values = np.random.default_rng(0).normal(size=(3000, 2)).astype(np.float32)
    labels = (values[:, 0] * values[:, 1] > 0).astype(np.int64)
    recipe = Hyperparameters("standard", (ComponentSpec("trees", "none"),))
    codebook = fit_codebook(values[:2000], labels[:2000], 2, recipe)
    assert accuracy(codebook, values[2000:], labels[2000:]) > 0.96


@every_recipe
def test_the_codebook_is_the_drafted_classifier_in_proper_distributions(recipe):
    values, labels = blobs(noise=0.7)
    values = np.exp(values)
    examples = examples_of(values, labels, recipe.scaling)
    evidence = sum(
        draft(examples, i).evidence(examples.scaled, [99])[0] for i in recipe.ingredients
    )
    codebook = fit_codebook(values, labels, 3, recipe)
    wanted = softmax(evidence + np.log(examples.prior), axis=1)
    assert posteriors(codebook, values) == pytest.approx(wanted, abs=0.05)

    likelihood = np.exp(codebook.log_likelihood / STEPS_PER_NAT)
    assert likelihood.sum(axis=1) == pytest.approx(1, abs=0.01)
    first_bins = Encoder(codebook, load_backend("numpy")).encode(values)[:, 0]
    seen = np.bincount(first_bins, minlength=likelihood.shape[1]) / len(labels)
    assert likelihood[0] @ examples.prior == pytest.approx(seen, abs=0.015)


@every_recipe
def test_the_first_components_classify_on_their_own(recipe):
    values, labels = blobs()
    codebook = fit_codebook(values, labels, 3, recipe)
    bins = Encoder(codebook, load_backend("numpy")).encode(values)[:, :4]
    scores = codebook.log_likelihood[np.arange(bins.shape[1]), bins].sum(axis=1)
    assert np.mean((scores + codebook.log_prior).argmax(axis=1) == labels) > 0.85


def with_dead_columns(values):
    dead = np.full((len(values), 2), [7, np.nan])
    return np.hstack([values, dead, values[:, :1], values[:, :1] + values[:, 1:2]])


def with_holes(values):
    holes = np.random.default_rng(0).choice([0, np.nan, np.inf], values.shape, p=[0.96, 0.02, 0.02])
    return values + holes


def with_glitches(values):
    values[7::300] = -3e38
    return values


def in_odd_units(values):
    return values * [1e-30, 1e30, 1e-3, 1] + [0, 0, 100, -1e5]


@every_recipe
@pytest.mark.parametrize("spoil", [with_dead_columns, with_holes, with_glitches, in_odd_units])
def test_awkward_columns_cost_little(recipe, spoil):
    values, labels = blobs(noise=0.25)
    codebook = fit_codebook(spoil(values).astype(np.float32), labels, 3, recipe)
    assert accuracy(codebook, spoil(blobs(noise=0.25, seed=1)[0]), labels) > 0.93


@every_recipe
def test_more_columns_than_rows_and_classes_of_one_row_or_none(recipe):
    values, labels = blobs(21, columns=40, noise=0.2, dwell=10)
    codebook = fit_codebook(values, labels, 4, recipe)
    fresh, wanted = blobs(20, columns=40, noise=0.2, dwell=10, seed=1)
    assert accuracy(codebook, fresh, wanted) >= 0.9


def test_of_a_very_wide_trace_the_telling_columns_are_kept():
    values, labels = blobs(200, noise=0.2)
    noise = np.random.default_rng(2).normal(size=(200, MAX_COLUMNS + 50)).astype(np.float32)
    codebook = fit_codebook(np.hstack([noise, values]), labels, 3, RECIPES[2])
    assert np.count_nonzero(codebook.gain) == MAX_COLUMNS
    assert codebook.gain[-4:].all()


def test_the_trainer_scales_as_the_device_does():
    values = np.exp(3 * blobs()[0]) * [1, -1, 1e-20, 1]
    labels = blobs()[1]
    examples = examples_of(values.astype(np.float32), labels, "roots")
    codebook = fit_codebook(values.astype(np.float32), labels, 3, RECIPES[2])
    on_device = Encoder(codebook, load_backend("numpy")).rotate(values.astype(np.float32))
    assert codebook.roots.all()
    np.testing.assert_array_equal(on_device, examples.scaled @ codebook.projection)


def test_heavy_rows_outvote_light_ones():
    values, labels = blobs(classes=2)
    both = np.vstack([values, values]), np.append(labels, 1 - labels)
    codebook = fit_codebook(*both, 2, RECIPES[3], sample_weight=np.repeat([0.05, 1], len(labels)))
    assert accuracy(codebook, values, 1 - labels) > 0.95


def test_thinning_keeps_rare_classes_and_the_shares():
    labels = np.zeros(100_000, np.int64)
    labels[500:530], labels[60_000:] = 1, 3
    rows, weight = thin(labels, 1000)
    assert 990 <= len(rows) <= 1000
    assert (np.diff(rows) > 0).all()
    assert np.count_nonzero(labels[rows] == 1) == 30
    assert np.bincount(labels[rows], weight) == pytest.approx(np.bincount(labels))
