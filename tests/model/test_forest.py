from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from lociq.common.errors import MalformedError
from lociq.model.forest import fit_forest
from tests.model.problems import blobs


def test_the_stored_forest_is_scikit_learns():
    (values, labels), (fresh, _) = blobs(noise=0.8), blobs(noise=0.8, seed=1)
    values[::7, 0] = fresh[::5, 0] = fresh[::9, 1] = np.nan
    peer = RandomForestClassifier(50, min_samples_leaf=2, random_state=0).fit(values, labels)
    ours = fit_forest(values, labels + 1, 4).posteriors(fresh)
    assert ours[:, 1:] == pytest.approx(peer.predict_proba(fresh), abs=1e-6)
    assert not ours[:, 0].any()


@pytest.mark.parametrize("link", [0, 10**6, -(10**6)])
def test_a_link_that_loops_or_leaves_the_arrays_is_refused(link):
    forest = fit_forest(*blobs(100), 3)
    links = forest.links.copy()
    links[3, 1] = link
    with pytest.raises(MalformedError):
        replace(forest, links=links)
