"""The choices that make one codebook."""

from dataclasses import dataclass
from typing import Literal

from lociq.common.errors import MalformedError
from lociq.model.model import Model

Scaling = Literal["standard", "roots"]
Rotation = Literal["none", "kl3", "whitened"]
Tables = Literal["student", "counts", "logistic", "trees", "thresholds"]


@dataclass(frozen=True)
class ComponentSpec:
    """One way to make components."""

    tables: Tables = "student"
    rotation: Rotation = "whitened"
    """Trees may always cut the columns themselves as well. `logistic` finds its own axes."""
    shrinkage: float = 0.01
    """What is added to the scatter's eigenvalues, or for `logistic` the penalty on its weights."""
    depth: int = 5
    """Of a tree."""
    components: int = 48
    """At most."""
    sharpness: float = 1.0
    """The factor on the log-likelihoods that calibrates them: 1 / temperature."""

    def __str__(self) -> str:
        axes = {"none": "the columns", "kl3": "KL-3 axes", "whitened": "whitened KL-3 axes"}[
            self.rotation
        ]
        also = "" if self.rotation == "none" else "the columns and "
        return {
            "student": f"Student's t on {axes}",
            "counts": f"counts on {axes}",
            "logistic": "logistic regression",
            "thresholds": "thresholds on one column, midway between the classes",
            "trees": f"boosted trees of depth {self.depth} on {also}{axes}",
        }[self.tables] + f" ({self.components} component{'s' * (self.components > 1)})"


@dataclass(frozen=True)
class Hyperparameters:
    """The components of all `ingredients` are used together, so their evidence adds up."""

    scaling: Scaling = "standard"
    ingredients: tuple[ComponentSpec, ...] = (ComponentSpec(),)
    balance: float = 0.0
    """From 0, where the prior is the classes' shares, to 1, where it is even."""

    def __str__(self) -> str:
        roots = ", after square roots of skewed columns" if self.scaling == "roots" else ""
        prior = ", with a flattened prior" if self.balance else ""
        return " + ".join(map(str, self.ingredients)) + roots + prior


def recipe_of(model: Model, role: str = "") -> Hyperparameters:
    """The recipe that the trainer chose for a role."""
    try:
        stored = model.notes["recipes"][role]
        ingredients = tuple(ComponentSpec(**each) for each in stored["ingredients"])
        return Hyperparameters(**stored | {"ingredients": ingredients})
    except (KeyError, TypeError) as error:
        raise MalformedError("a model without its recipe; train it again") from error
