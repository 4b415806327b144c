"""A model: a behaviour, how its parameters depend on context, and a prior."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence

import flax.errors
import jax

from iidlp.base import compiling, trees
from iidlp.base.types import Answer, Array, Design, Hidden, Key, Weights
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours.choice import mean_variance
from iidlp.models.history import History, as_contexts
from iidlp.models.likelihood import row_log_probability, total_log_likelihood
from iidlp.population.base import Examples, Population, PopulationDraw, Prior
from iidlp.population.explicit import Explicit
from iidlp.population.hierarchical import Hierarchical
from iidlp.population.networks.adapters import as_network
from iidlp.population.networks.base import Network, outputs_by_name
from iidlp.population.networks.mlp import MLP


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, init=False)
class Model:
    """What is believed before any answer. `Model()` has the paper's behaviour.

    A model is a pytree, so it passes through `jit` and `vmap` like any other argument. It holds no
    arrays, unless its prior is a `Pilot` or a `MeanField`.

    Args:
        behaviour: How one person answers, given their hidden parameters.
        network: How those depend on context: a `Structure`, a Flax Linen or NNX module, or any
            hashable object with `init` and `apply`. Without one, the default prior has its
            `IndexNetwork`, and the paper's learners train the paper's `MLP`.
        individual: The parameters that have random effects: a normal term for each person, added
            before the constraint. Their sizes and correlations are learnt.
        prior: By default `Hierarchical()`. Otherwise a distrax or NumPyro distribution for each
            parameter by name, a `MeanField` over the network's weights, a `Pilot`, or a
            `Population` of your own.

    >>> model, contexts = iidlp.Model(), jnp.zeros((3, 16))
    >>> hidden = model.hidden(model.init(jax.random.key(0), contexts), contexts)
    >>> hidden["risk_aversion"].shape
    (3,)
    """

    behaviour: Behaviour
    given_network: Network | None
    individual: tuple[str, ...]
    prior: Prior

    def __init__(
        self,
        behaviour: Behaviour = mean_variance,
        network: object = None,
        *,
        individual: Sequence[str] = (),
        prior: Prior | Mapping[str, object] | None = None,
    ) -> None:
        if not isinstance(behaviour, Behaviour):
            raise ValueError(f"{behaviour!r} is not a behaviour: decorate it with iidlp.behaviour")
        prior = Explicit(prior) if isinstance(prior, Mapping) else prior or Hierarchical()
        if not isinstance(prior, Prior):
            raise ValueError(f"{prior!r} is not a prior: give a distribution by parameter name")
        individual = [individual] if isinstance(individual, str) else individual
        behaviour.require_parameters(individual)
        given = None if network is None else as_network(network, behaviour.declared)
        behaviour, given = prior.fitted_to(behaviour, given)
        self._set(behaviour, given, tuple(sorted(set(individual))), prior)

    @property
    def network(self) -> Network:
        """The network whose weights the paper's learners train."""
        if self.given_network is None:
            return as_network(MLP(self.behaviour.parameters), self.behaviour.declared)
        return self.given_network

    def population(self, contexts: Array | None = None, designs: Design = None) -> Population:
        """The prior, in the units of `contexts` [N, F] and `designs` [R, ...] if it needs any."""
        return self.prior.population(self, Examples.given(contexts, designs))

    def with_prior(self, prior: Prior) -> "Model":
        """The same behaviour and network under a prior that suits them, such as a `Pilot`."""
        model = copy.copy(self)
        model._set(self.behaviour, self.given_network, self.individual, prior)
        return model

    def init(self, key: Key, contexts: Array | None = None) -> Weights:
        """Draws the network's starting weights for contexts [N, F]."""
        return jax.tree.map(trees.as_float, self.network.init(key, as_contexts(contexts)[:1]))

    def outputs(self, weights: Weights, contexts: Array | None = None) -> Hidden:
        """The network's outputs by name, each [N, ...], before the constraints."""
        contexts = as_contexts(contexts)
        try:
            return outputs_by_name(self.network, self.behaviour.declared, weights, contexts)
        except flax.errors.ScopeParamShapeError as error:
            raise ValueError(
                f"the weights do not fit contexts of shape {contexts.shape}"
            ) from error

    def hidden(
        self, weights: Weights, contexts: Array | None = None, deviation: Hidden | None = None
    ) -> Hidden:
        """Each person's parameters [N, ...]. `deviation` holds random effects to add, by name."""
        outputs = self.outputs(weights, contexts)
        shifted = {name: outputs[name] + shift for name, shift in (deviation or {}).items()}
        return self.behaviour.constrain(outputs | shifted)

    def log_probability(
        self, weights: Weights, contexts: Array, designs: Design, answers: Answer
    ) -> Array:
        """Log p(y | x, d, θ) of each row [R], by Eq. (1) or the model's own behaviour."""
        return row_log_probability(self.behaviour, self.hidden(weights, contexts), designs, answers)

    def tree_flatten(
        self,
    ) -> tuple[tuple[Prior], tuple[Behaviour, Network | None, tuple[str, ...]]]:
        """The prior is the only part that may hold arrays."""
        return (self.prior,), (self.behaviour, self.given_network, self.individual)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[object, ...], children: tuple[Prior]) -> "Model":
        """The inverse of `tree_flatten`."""
        model = object.__new__(cls)
        model._set(*fixed, *children)
        return model

    def _set(self, *values: object) -> None:
        for field, value in zip(dataclasses.fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)


class NetworkAt(PopulationDraw):
    """A model's network at some weights."""

    model: Model
    weights: Weights

    def outputs(self, contexts: Array) -> Array:
        """[P, N]."""
        named = self.model.outputs(self.weights, contexts)
        return self.model.behaviour.declared.stack(named, (len(contexts),))

    def constrain(self, outputs: Array) -> Hidden:
        """By the behaviour's constraints."""
        return self.model.behaviour.declared.constrain(outputs)

    def __call__(self, contexts: Array, scores: Array | None = None) -> Hidden:
        """The parameters [N, ...]. Without random effects the outputs need not be stacked."""
        if scores is None:
            return self.model.hidden(self.weights, contexts)
        return super().__call__(contexts, scores)


@compiling.jit
def log_likelihood(model: Model, weights: Weights, history: History) -> Array:
    """Log p(H | θ), the objective of Eq. (2). Missing answers add nothing.

    Args:
        model: The model.
        weights: θ, its network's weights.
        history: H.

    Returns:
        The sum over answered rows, which is differentiable in `weights`.

    >>> shared = iidlp.Structure(valuation="shared", sharpness="shared")
    >>> model = iidlp.Model(iidlp.posted_price, shared)
    >>> history = iidlp.make_history(None, designs=[1.0], answers=[1])  # a price at the valuation
    >>> weights = model.init(jax.random.key(0))
    >>> round(float(jnp.exp(iidlp.log_likelihood(model, weights, history))), 3)
    0.5
    """

    def hidden_of(rows: Array) -> Hidden:
        return model.hidden(weights, trees.gather(history.context, rows))

    return total_log_likelihood(model.behaviour, hidden_of, history)
