"""The Population contract: a model's prior, as learners and simulations use it.

    latents [W] ─expand─▶ weights ─outputs─▶ [P, N] ─random effects, constrain─▶ parameters

A `Population` has `sample` and `log_prob` over W unconstrained numbers, the *latents*, and maps
them to a `PopulationDraw`: one function from contexts to hidden parameters, with the covariance of
people's random effects around it. A `Prior` is what the user gives to `Model`. It becomes a
population once it has seen the model, and some contexts and designs to take its units from.
"""

from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from iidlp.base import rows, trees
from iidlp.base.trees import static
from iidlp.base.types import Answer, Array, Design, Hidden, Key, Tree, Weights
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import History, as_contexts
from iidlp.population.effects.covariance import NO_EFFECTS, CovariancePrior
from iidlp.population.networks.base import Network

if TYPE_CHECKING:
    from iidlp.population.model import Model

EXAMPLE_DESIGNS = 512
"""How many designs a prior takes its units from."""


class Effects(struct.PyTreeNode):
    """Normal random effects on E of the P outputs."""

    root: Array  # [E, E], or [E, E, N] if it differs by column; their covariance is root @ root.T
    outputs: tuple[int, ...] = static(())

    def added_to(self, outputs: Array, scores: Array) -> Array:
        """`outputs` [P, N] of people whose effects are standard normal `scores` [E, N]."""
        root = self.root[..., None] if self.root.ndim == 2 else self.root
        return rows.add(outputs, self.outputs, rows.multiply(root, scores))


class PopulationDraw(struct.PyTreeNode):
    """One possible population: a function from contexts to hidden parameters.

    A subclass gives `outputs` and `constrain`, or if it has no random effects just `__call__`.

    Attributes:
        effects: The random effects of people around the function, or None.

    >>> model = iidlp.Model(iidlp.posted_price)
    >>> contexts, prices = jnp.array([[0.0], [1.0], [2.0]]), jnp.array([10.0, 30.0])
    >>> population = model.population(contexts, prices)
    >>> population.draw(jnp.zeros(population.size))(contexts)["valuation"].round().tolist()
    [20.0, 20.0, 20.0]
    """

    effects: Effects | None = struct.field(default=None, kw_only=True)

    def outputs(self, contexts: Array) -> Array:
        """The unconstrained parameters [P, N] of people with `contexts` [N, F] and no effects."""
        raise NotImplementedError

    def constrain(self, outputs: Array) -> Hidden:
        """The parameters that `outputs` [P, ...] stand for. All draws of a posterior must agree."""
        raise NotImplementedError

    def __call__(self, contexts: Array, scores: Array | None = None) -> Hidden:
        """The parameters [N, ...] of people whose random effects are standard normal `scores`.

        Without `scores` [E, N] they are typical people, whose effects are zero.
        """
        outputs = self.outputs(contexts)
        if self.effects is not None and scores is not None:
            outputs = self.effects.added_to(outputs, scores)
        return self.constrain(outputs)

    def new_people(self, key: Key, contexts: Array) -> Hidden:
        """The parameters [N, ...] of new respondents, whose effects come from the population."""
        if self.effects is None:
            return self(contexts)
        return self(contexts, jax.random.normal(key, (len(self.effects.outputs), len(contexts))))


class Examples(NamedTuple):
    """Contexts and designs like those of a study, from which a prior may take its units."""

    contexts: Array  # [C, F]; those past `size` repeat earlier ones
    size: Array  # []
    designs: Design  # [R, ...]
    answers: Answer | None = None  # [R, ...], to those designs
    answered: Array | int = 0  # how many answers the rows stand for

    @classmethod
    def of(cls, history: History) -> "Examples":
        """The answered rows or, while there are none, whatever the history's buffer holds."""
        order, count = history.answered()
        order = jnp.where(count > 0, order, jnp.arange(history.capacity))
        _, designs, answers = history.rows(history.evenly_spaced(EXAMPLE_DESIGNS))
        size = jnp.where(count > 0, count, history.capacity)
        return cls(history.context[order], size, designs, answers, count)

    @classmethod
    def given(cls, contexts: ArrayLike | None, designs: Design) -> "Examples":
        """From contexts [N, F], or None for no context, and designs [R, ...]."""
        contexts = as_contexts(contexts)
        return cls(contexts, jnp.asarray(len(contexts)), trees.as_arrays(designs))


class Density(Protocol):
    """A density over a network's weights, which lie roughly within `scale` of `mean`."""

    @property
    def mean(self) -> Weights:
        """Its centre."""

    @property
    def scale(self) -> Weights:
        """Its width along each weight."""

    def log_prob(self, weights: Weights, /) -> Array:
        """The log-density of one set of weights."""


class Prior:
    """What `Model(prior=...)` takes: a pytree that gives a `Population`."""

    def population(self, model: "Model", examples: Examples) -> "Population":
        """The prior of `model`, in the units of `examples`."""
        raise NotImplementedError

    def fitted_to(
        self, behaviour: Behaviour, network: Network | None
    ) -> tuple[Behaviour, Network | None]:
        """The behaviour and the network of a model with this prior. It refuses unsuitable ones."""
        return behaviour, network

    def weight_density(self, model: "Model") -> Density | None:
        """This prior for the learners that train weights, or None if they may set their own."""
        raise ValueError(
            f"a learner that trains a network's weights cannot use a {type(self).__name__} as the "
            "prior: fit with Bayes or Newton"
        )


class Coefficients(NamedTuple):
    """What one set of latents stands for."""

    weights: Tree  # of the function of context
    covariance: Array  # [Q], the parameters of `Population.effects`


class Population(struct.PyTreeNode, Prior):
    """A prior over functions of context, through W latents that are of order one under it.

    A subclass gives `weight_count`, `outputs` and `constrain`. Its latents are standard normal,
    unless it gives `sample` and `log_prob` too and sets `standard_normal` to False. An instance
    can be a model's `prior`.

    >>> class Lognormal(iidlp.Population):
    ...     weight_count = 2
    ...
    ...     def outputs(self, weights, features):
    ...         return weights[:, None] + jnp.zeros(features.shape[1])
    ...
    ...     def constrain(self, outputs):
    ...         return {"valuation": 20 * jnp.exp(outputs[0]), "sharpness": jnp.exp(outputs[1])}
    >>> model = iidlp.Model(iidlp.posted_price, prior=Lognormal())
    >>> model.population().draw(jnp.zeros(2))(jnp.zeros((1, 0)))["valuation"].tolist()
    [20.0]
    """

    standard_normal: ClassVar[bool] = True

    @property
    def weight_count(self) -> int:
        """How many of the latents give the function of context. Those of `effects` follow them."""
        raise NotImplementedError

    @property
    def effects(self) -> CovariancePrior:
        """The prior of the random effects' covariance."""
        return NO_EFFECTS

    @property
    def size(self) -> int:
        """W."""
        return self.weight_count + self.effects.size

    def sample(self, key: Key, count: int) -> Array:
        """Independent latents [count, W] from the prior."""
        return jax.random.normal(key, (count, self.size))

    def log_prob(self, latents: Array) -> Array:
        """The log-density of `latents` [W]."""
        return -(latents @ latents + len(latents) * jnp.log(2 * jnp.pi)) / 2

    def weights(self, latents: Array) -> Tree:
        """The function's weights, from its own latents. This runs once for all contexts."""
        return latents

    def features(self, contexts: Array) -> Array:
        """What the function reads [F, N] of `contexts` [N, F]. This runs once for all draws."""
        return contexts.T

    def outputs(self, weights: Tree, features: Array) -> Array:
        """The unconstrained parameters [P, N] of people without random effects."""
        raise NotImplementedError

    def constrain(self, outputs: Array) -> Hidden:
        """The parameters [..., *shape] that `outputs` [P, ...] stand for."""
        raise NotImplementedError

    def expand(self, latents: Array) -> Coefficients:
        """The weights and the covariance that `latents` [W] stand for."""
        own, of_effects = jnp.split(latents, [self.weight_count])
        return Coefficients(self.weights(own), self.effects.expand(of_effects))

    def draw(self, latents: Array) -> PopulationDraw:
        """The function of context, with its random effects, that `latents` [W] stand for."""
        (weights, covariance), prior = self.expand(latents), self.effects
        effects = Effects(prior.root(covariance), prior.outputs) if prior.outputs else None
        return FunctionAt(self, weights, effects=effects)

    def population(self, model: "Model", examples: Examples) -> "Population":
        """Itself, if it has the model's random effects."""
        if self.effects.parameters.names != model.individual:
            raise ValueError(f"the prior does not have the random effects {model.individual}")
        return self

    def covering(self, examples: Examples) -> "Population":
        """The population with the same latents, made to reach the people of a later study."""
        return self

    def original(self, latents: Array) -> tuple["Population", Array]:
        """The population that this one changes the coordinates of, and `latents` [S, W] in it."""
        return self, latents


class FunctionAt(PopulationDraw):
    """A population's function at some weights."""

    population: Population
    weights: Tree

    def outputs(self, contexts: Array) -> Array:
        """[P, N]."""
        return self.population.outputs(self.weights, self.population.features(contexts))

    def constrain(self, outputs: Array) -> Hidden:
        """As the population does."""
        return self.population.constrain(outputs)


class Derived(Population):
    """A population that is another one, but for what a subclass changes."""

    base: Population

    @property
    def weight_count(self) -> int:
        """The base's."""
        return self.base.weight_count

    @property
    def effects(self) -> CovariancePrior:
        """The base's."""
        return self.base.effects

    def features(self, contexts: Array) -> Array:
        """The base's."""
        return self.base.features(contexts)

    def outputs(self, weights: Tree, features: Array) -> Array:
        """The base's."""
        return self.base.outputs(weights, features)

    def constrain(self, outputs: Array) -> Hidden:
        """The base's."""
        return self.base.constrain(outputs)
