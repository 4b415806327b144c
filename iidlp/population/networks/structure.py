"""A network in which each hidden parameter has a form of its own."""

import copy
import dataclasses
from typing import cast

import jax.numpy as jnp

from iidlp.base.types import Array, Hidden, Key, Weights
from iidlp.models.constraints import Shape
from iidlp.models.parameters import Parameters
from iidlp.population.networks.mlp import MLP

FORMS = ("shared", "linear", "network")


@dataclasses.dataclass(frozen=True, init=False)
class Structure:
    """Says of each parameter whether it is `shared` by all, `linear` in context or a `network`.

    The form is that of the output before its constraint, so a `linear` positive parameter is
    log-linear. `Behaviour.fix` fixes a parameter.

    Args:
        **forms: Each hidden parameter's form.

    >>> structure = iidlp.Structure(valuation="linear", sharpness="shared")
    >>> iidlp.Model(iidlp.posted_price, structure).network.having("linear")
    ('valuation',)
    """

    forms: tuple[tuple[str, str], ...]
    shapes: tuple[tuple[str, Shape], ...]

    def __init__(self, /, **forms: str) -> None:
        for name, form in forms.items():
            if form not in FORMS:
                raise ValueError(f"the form of {name} must be one of {FORMS}, not {form!r}")
        object.__setattr__(self, "forms", tuple(sorted(forms.items())))
        object.__setattr__(self, "shapes", tuple((name, ()) for name in sorted(forms)))

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return self.having(*FORMS)

    def having(self, *forms: str) -> tuple[str, ...]:
        """The parameters that have one of `forms`, in alphabetical order."""
        return tuple(name for name, form in self.forms if form in forms)

    def shaped(self, declared: Parameters) -> "Structure":
        """The same forms, with outputs in the shapes of the `declared` parameters."""
        if set(self.outputs) != set(declared.names):
            raise ValueError(
                f"the structure has forms for {self.outputs}, but the behaviour's parameters are "
                f"{declared.names}"
            )
        shaped, shapes = copy.copy(self), ((n, declared[n].raw_shape) for n in self.outputs)
        object.__setattr__(shaped, "shapes", tuple(shapes))
        return shaped

    def init(self, key: Key, contexts: Array) -> Weights:
        """Zeros for the levels and the slopes, and random weights for the network."""
        shapes, features = dict(self.shapes), contexts.shape[1]
        weights: Weights = {
            "levels": {name: jnp.zeros(shapes[name]) for name in self.having("shared", "linear")},
            "slopes": {
                name: jnp.zeros((*shapes[name], features)) for name in self.having("linear")
            },
        }
        if self.having("network"):
            weights["network"] = self._network.init(key, contexts)
        return weights

    def apply(self, weights: Weights, contexts: Array) -> Hidden:
        """Maps contexts [N, F] to one output [N, ...] per parameter."""
        outputs = {
            name: jnp.broadcast_to(level, (len(contexts), *jnp.shape(level)))
            for name, level in weights.get("levels", {}).items()
        }
        for name in self.having("linear"):
            outputs[name] += jnp.moveaxis(weights["slopes"][name] @ contexts.T, -1, 0)
        if self.having("network"):
            outputs |= cast(Hidden, self._network.apply(weights["network"], contexts))
        return outputs

    @property
    def _network(self) -> MLP:
        names = self.having("network")
        return MLP(names, shapes=tuple(dict(self.shapes)[name] for name in names))
