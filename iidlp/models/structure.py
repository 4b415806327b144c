"""A network in which each hidden parameter has a form of its own."""

import dataclasses
from typing import cast

import jax.numpy as jnp

from iidlp.base.types import Array, Hidden, Key, Weights
from iidlp.models.network import MLP

FORMS = ("shared", "linear", "network")


@dataclasses.dataclass(frozen=True, init=False)
class Structure:
    """Says of each parameter whether it is `shared` by all, `linear` in context or a `network`.

    The form is that of the output before its constraint. `Behaviour.fix` fixes a parameter.

    >>> structure = iidlp.Structure(valuation="linear", sharpness="shared")
    >>> iidlp.Model(iidlp.posted_price, structure).network.having("linear")
    ('valuation',)
    """

    forms: tuple[tuple[str, str], ...]

    def __init__(self, /, **forms: str) -> None:
        for name, form in forms.items():
            if form not in FORMS:
                raise ValueError(f"the form of {name} must be one of {FORMS}, not {form!r}")
        object.__setattr__(self, "forms", tuple(sorted(forms.items())))

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return self.having(*FORMS)

    def having(self, *forms: str) -> tuple[str, ...]:
        """The parameters that have one of `forms`."""
        return tuple(name for name, form in self.forms if form in forms)

    def init(self, key: Key, contexts: Array) -> Weights:
        """Zeros for the levels and the slopes, and random weights for the network."""
        weights: Weights = {
            "levels": {name: jnp.zeros(()) for name in self.having("shared", "linear")},
            "slopes": {name: jnp.zeros(contexts.shape[1]) for name in self.having("linear")},
        }
        if names := self.having("network"):
            weights["network"] = MLP(names).init(key, contexts)
        return weights

    def apply(self, weights: Weights, contexts: Array) -> Hidden:
        """Maps contexts [N, F] to one output [N] per parameter."""
        outputs = affine_outputs(weights, contexts.T)
        if names := self.having("network"):
            outputs |= cast(Hidden, MLP(names).apply(weights["network"], contexts))
        return outputs


def affine_outputs(weights: Weights, features: Array) -> Hidden:
    """The outputs [N] of the shared and the linear parameters, from contexts [F, N]."""
    slopes, nothing = weights.get("slopes", {}), jnp.zeros(features.shape[1])
    return {
        name: level + (slopes[name] @ features if name in slopes else nothing)
        for name, level in weights.get("levels", {}).items()
    }
