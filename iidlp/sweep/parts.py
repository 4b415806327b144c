"""The models, methods and evaluators that a configuration names: built in, or the user's own."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar, cast

from iidlp.base import trees
from iidlp.base.types import Weights
from iidlp.design.base import Policy
from iidlp.design.method import Method
from iidlp.host import plugins
from iidlp.inference.base import Learner
from iidlp.inference.weight_space.laplace import Laplace
from iidlp.inference.weight_space.training import Training
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours.ready import READY
from iidlp.paper import recipes
from iidlp.paper.evaluator import LikelihoodEvaluator, published_evaluator
from iidlp.population.model import Model
from iidlp.population.networks.base import Network
from iidlp.population.networks.mlp import MLP
from iidlp.simulation.evaluation import BayesEvaluator, Evaluator
from iidlp.sweep.config import Config

_T = TypeVar("_T")


class Models(NamedTuple):
    """A sweep's model, in the form that each kind of learner fits."""

    stated: Model
    trained: Model  # for maximum likelihood: without random effects, and `mlp` of the given size
    paper: Model  # for the paper's methods: the same, without constraints if so configured

    def for_learner(self, learner: Learner | None) -> Model:
        """The stated model, unless the learner is one of those that train a network's weights."""
        return self.paper if isinstance(learner, Training | Laplace) else self.stated


@dataclasses.dataclass(frozen=True)
class ModelFields:
    """The fields of a configuration that describe its model."""

    model: str
    behaviour: str
    network: str
    individual: str
    width: int
    depth: int
    constrained: bool

    @classmethod
    def of(cls, config: Config) -> "ModelFields":
        """Their values in `config`."""
        return cls(*(vars(config)[field.name] for field in dataclasses.fields(cls)))

    def build(self) -> Models:
        """Loads any plug-ins, and checks that they make a model."""
        stated = self._plugin() if self.model else self._from_parts()
        behaviour, prior = stated.behaviour, stated.prior
        network = stated.given_network or MLP(behaviour.parameters, (self.width,) * self.depth)
        trained = Model(behaviour, network, prior=prior)
        if self.constrained:
            return Models(stated, trained, trained)
        return Models(stated, trained, Model(behaviour.unconstrained(), network, prior=prior))

    def _plugin(self) -> Model:
        for name in ("behaviour", "network", "individual"):
            if vars(self)[name] != vars(Config())[name]:
                raise ValueError(f"model takes the place of {name}: set that in {self.model}")
        if not plugins.is_plugin(self.model):
            raise ValueError(f"model must have the form module:name, unlike {self.model!r}")
        if not isinstance(model := plugins.load(self.model), Model):
            raise ValueError(f"{self.model} is not a model: use iidlp.Model")
        return model

    def _from_parts(self) -> Model:
        behaviour = _look_up("behaviour", self.behaviour, READY)
        if not isinstance(behaviour, Behaviour):
            raise ValueError(f"{self.behaviour} is not a behaviour: use iidlp.behaviour")
        network = _look_up("network", self.network, {"mlp": None})
        if plugins.is_plugin(self.network):
            from flax import nnx  # It is slow to import.

            network = _made(self.network, network, (Network, nnx.Module), behaviour.parameters)
            if not isinstance(network, Network | nnx.Module):
                raise ValueError(f"{self.network} is neither a network nor a function to one")
        return Model(behaviour, network, individual=self.individual.replace(",", " ").split())


def method(name: str, recipe: recipes.Recipe) -> Method:
    """A method. One that needs a posterior and has no learner gets `Bayes`, as in a live study."""
    found = _look_up("method", name, recipes.methods(recipe))
    if isinstance(found, type) and issubclass(found, Policy):
        raise ValueError(f"{name} is a class: name an instance of it")
    found = _made(name, found, (Method, Policy), recipe)
    if not isinstance(found, Method | Policy):
        raise ValueError(f"{name} is not a Method, a Policy or a function from a Recipe to either")
    made = Method.of(found)
    if made.inference is None and any(part.needs for part in made.parts):
        return made.replace(inference=recipe.bayes)
    return made


def evaluator(
    name: str, models: Models, start: Weights | None, recipe: recipes.Recipe
) -> Evaluator:
    """An evaluator. `published` trains from the weights `start`."""
    evaluators = {
        "bayes": BayesEvaluator(models.stated, recipe.bayes),
        "mle": LikelihoodEvaluator(models.trained),
        "published": published_evaluator(models.trained, start),
    }
    found = _look_up("evaluator", name, evaluators)
    if isinstance(found, type) or not callable(found):
        raise ValueError(f"{name} is neither an Evaluator nor a function (key, history, test)")
    return trees.as_pytree(cast(Evaluator, found))


def call(name: str, function: Callable[[_T], object], argument: _T) -> object:
    """Calls a plug-in, and names it in whatever goes wrong."""
    try:
        return function(argument)
    except Exception as error:
        raise ValueError(f"{name} failed: {type(error).__name__}: {error}") from error


def _made(name: str, plugin: object, kinds: tuple[type, ...], argument: object) -> object:
    """The plug-in if it is one of `kinds` already, or else what it makes of `argument`."""
    ready = isinstance(plugin, kinds) and not isinstance(plugin, type)
    return call(name, plugin, argument) if callable(plugin) and not ready else plugin


def _look_up(kind: str, name: str, known: Mapping[str, object]) -> object:
    if plugins.is_plugin(name):
        return plugins.load(name)
    if name not in known:
        raise ValueError(f"unknown {kind} {name!r}: choose from {', '.join(known)} or module:name")
    return known[name]
