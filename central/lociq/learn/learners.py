"""Every learner, by the name that `--learn` takes."""

from lociq.learn.bayes import ForgettingBayes
from lociq.learn.clusters import ConceptClusters
from lociq.learn.hoeffding import AdaptiveTree, HoeffdingTree
from lociq.learn.learner import FORMAT, Learner
from lociq.learn.logistic import AdditiveLogistic, RecentLogistic, SteadyLogistic
from lociq.learn.random_trees import RandomTrees
from lociq.learn.regions import RegionHistory
from lociq.learn.repro import RePro
from lociq.learn.space import FeatureSpace
from lociq.learn.weighted import WeightedEnsemble

LEARNERS: dict[str, type[Learner]] = {
    kind.name: kind
    for kind in (
        ForgettingBayes,
        HoeffdingTree,
        AdaptiveTree,
        WeightedEnsemble,
        RandomTrees,
        RegionHistory,
        RePro,
        ConceptClusters,
        RecentLogistic,
        SteadyLogistic,
        AdditiveLogistic,
    )
}


def unpack(blob: bytes) -> Learner:
    """The learner that `Learner.pack` saved. The first release saved `trees` as `grove`."""
    meta, arrays = FORMAT.unpack(blob)
    with FORMAT.reading():
        learner = LEARNERS[meta["name"]](FeatureSpace.from_arrays(meta["classes"], arrays))
        for name, array in learner.state().items():
            stored = arrays[name if name in arrays else name.replace("trees.", "grove.")]
            if (stored.shape, stored.dtype) != (array.shape, array.dtype):
                raise ValueError(f"{name} has another shape")
            array[...] = stored
    return learner
