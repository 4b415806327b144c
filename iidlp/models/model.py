"""A contextual choice model: a network followed by a behaviour."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.errors
import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.types import Answer, Array, Design, Hidden, Key, Weights
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.choice import mean_variance
from iidlp.models.network import MLP, Network
from iidlp.models.structure import Structure


class Stranger(NamedTuple):
    """A posterior draw under which every row is a new person, with a deviation of their own."""

    weights: Weights
    loadings: Hidden  # [P], of each individual parameter's deviation on P standard normals
    key: Key

    def deviation(self, scores: Array) -> Hidden:
        """The deviations that standard normal `scores` [P, ...] stand for."""
        return {
            name: functools.reduce(jnp.add, map(jnp.multiply, jnp.unstack(row, axis=-1), scores))
            for name, row in self.loadings.items()
        }


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Model:
    """Contexts to hidden parameters to answers. `Model()` is the paper's.

    A model holds no arrays, so it passes through `jit` and `vmap` like any other argument.

    The parameters named in `individual` differ between people with the same context: each person
    has a normal deviation, which is added to the network's output before the constraint. `Bayes`
    and `Newton` learn the deviations' sizes and correlations.

    >>> model, contexts = iidlp.Model(), jnp.zeros((3, 16))
    >>> hidden = model.hidden(model.init(jax.random.key(0), contexts), contexts)
    >>> hidden["risk_aversion"].shape
    (3,)
    """

    behaviour: Behaviour
    network: Network
    individual: tuple[str, ...]

    def __init__(
        self,
        behaviour: Behaviour = mean_variance,
        network: Network | None = None,
        *,
        individual: Sequence[str] = (),
    ) -> None:
        if not isinstance(behaviour, Behaviour):
            raise ValueError(f"{behaviour!r} is not a behaviour: decorate it with iidlp.behaviour")
        network = MLP(behaviour.parameters) if network is None else network
        if not (hasattr(network, "init") and hasattr(network, "apply")):
            raise ValueError(f"{network!r} is not a network: it needs init and apply")
        if isinstance(network, Structure) and set(network.outputs) != set(behaviour.parameters):
            raise ValueError(
                f"the structure has forms for {network.outputs}, but the behaviour's parameters "
                f"are {behaviour.parameters}"
            )
        individual = [individual] if isinstance(individual, str) else individual
        behaviour.require_parameters(individual)
        object.__setattr__(self, "individual", tuple(sorted(set(individual))))
        object.__setattr__(self, "behaviour", behaviour)
        object.__setattr__(self, "network", network)

    def init(self, key: Key, contexts: Array) -> Weights:
        """Draws starting weights for contexts [N, F]."""
        weights = self.network.init(key, _as_contexts(contexts)[:1])
        return jax.tree.map(trees.as_float, weights)

    def outputs(self, weights: Weights, contexts: Array) -> Hidden:
        """The network's outputs by name, each [N], before the constraints."""
        contexts = _as_contexts(contexts)
        if callable(weights):
            return weights.outputs(contexts)
        try:
            outputs = self.network.apply(weights, contexts)
        except flax.errors.ScopeParamShapeError as error:
            raise ValueError(
                f"the weights do not fit contexts of shape {contexts.shape}"
            ) from error
        return by_name(outputs, self.behaviour, len(contexts))

    def constrain(self, weights: Weights, outputs: Hidden) -> Hidden:
        """The hidden parameters that `outputs` stand for. All of a posterior's draws agree."""
        return (weights if callable(weights) else self.behaviour).constrain(outputs)

    def hidden(self, weights: Weights, contexts: Array, deviation: Hidden | None = None) -> Hidden:
        """Each person's hidden parameters [N]. `deviation` is added before the constraints.

        A posterior may draw whole functions instead of weights. Such a draw is called with
        `contexts` and `deviation`, in place of the network.
        """
        if isinstance(weights, Stranger):
            noise = jax.random.normal(weights.key, (len(weights.loadings), len(contexts)))
            weights, deviation = weights.weights, weights.deviation(noise) | (deviation or {})
        if callable(weights):
            return weights(_as_contexts(contexts), deviation)
        return self.behaviour.constrain(deviate(self.outputs(weights, contexts), deviation))

    def require_no_deviations(self, learner: object) -> None:
        """Raises if there are individual deviations, which `learner` would ignore."""
        if self.individual:
            raise ValueError(
                f"{type(learner).__name__} cannot fit individual deviations: use Bayes or Newton"
            )

    def log_probability(
        self, weights: Weights, contexts: Array, designs: Design, answers: Answer
    ) -> Array:
        """Log p(y | x, d, θ) of each row [R], by Eq. (1) or the model's own behaviour."""
        return row_log_probability(self.behaviour, self.hidden(weights, contexts), designs, answers)


def by_name(outputs: Any, behaviour: Behaviour, people: int) -> Hidden:
    """A network's outputs as one [N] array per hidden parameter."""
    names = behaviour.parameters
    if not isinstance(outputs, Mapping) and outputs.shape[1:] == (len(names),):
        outputs = dict(zip(names, outputs.T, strict=True))
    shapes = jax.tree.map(jnp.shape, outputs)
    if not isinstance(shapes, Mapping) or any(shapes.get(name) != (people,) for name in names):
        raise ValueError(
            f"the network must return one number per person for each of {names}, but for "
            f"{people} people it returned {shapes}"
        )
    return {name: outputs[name] for name in names}


def deviate(outputs: Hidden, deviation: Hidden | None) -> Hidden:
    """Adds individual deviations to the outputs that have them."""
    return outputs | {name: outputs[name] + shift for name, shift in (deviation or {}).items()}


def row_log_probability(
    behaviour: Behaviour, hidden: Hidden, designs: Design, answers: Answer
) -> Array:
    """Log p(answer) of each row [R], given each row's hidden parameters."""
    return jax.vmap(functools.partial(answer_kinds.log_likelihood, behaviour))(
        hidden, designs, answers
    )


def _as_contexts(contexts: Array) -> Array:
    if jnp.ndim(contexts) != 2:
        raise ValueError(f"contexts must have shape [people, features], not {jnp.shape(contexts)}")
    return trees.as_float(contexts)
