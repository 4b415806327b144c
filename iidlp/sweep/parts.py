"""The models, methods, evaluators and metrics that a configuration names."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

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
from iidlp.simulation.checkpoint import Metric
from iidlp.simulation.evaluation import BayesEvaluator, Evaluator
from iidlp.simulation.world import World
from iidlp.sweep import arguments
from iidlp.sweep.config import Config, Fields, is_argument

NO_EVALUATOR = "none"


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
    arguments: Fields  # the parameters of the plug-ins among them

    @classmethod
    def covers(cls, field: str) -> bool:
        """Whether `field` is one of them."""
        return field.partition(".")[0] in (one.name for one in dataclasses.fields(cls))

    @classmethod
    def of(cls, config: Config, fields: Fields) -> "ModelFields":
        """Their values in `config`, with the plug-ins' parameters from `fields`."""
        given = {k: value for k, value in fields.items() if is_argument(k) and cls.covers(k)}
        copied = (one.name for one in dataclasses.fields(cls) if one.name != "arguments")
        return cls(**{name: vars(config)[name] for name in copied}, arguments=given)

    def build(self) -> Models:
        """Loads any plug-ins, and checks that they make a model."""
        if not self.model:
            return self._forms(self._from_parts())
        self._refuse_parts(self.model)
        if not plugins.is_plugin(self.model):
            raise ValueError(f"model must have the form module:name, unlike {self.model!r}")
        model = arguments.load("model", self.model, self.arguments)
        if callable(model) and not arguments.takes_input(model):
            model = arguments.call(self.model, model)
        if not isinstance(model, Model):
            raise ValueError(f"{self.model} is not a model or a function to one: use iidlp.Model")
        return self._forms(model)

    def around(self, model: Model, name: str) -> Models:
        """The forms of a model that a setting brings, which errors call `name`."""
        self._refuse_parts(name)
        return self._forms(model)

    def _forms(self, stated: Model) -> Models:
        behaviour, prior = stated.behaviour, stated.prior
        network = stated.given_network or MLP(behaviour.parameters, (self.width,) * self.depth)
        trained = Model(behaviour, network, prior=prior)
        if self.constrained:
            return Models(stated, trained, trained)
        return Models(stated, trained, Model(behaviour.unconstrained(), network, prior=prior))

    def _refuse_parts(self, model: str) -> None:
        for name in ("behaviour", "network", "individual"):
            if vars(self)[name] != vars(Config())[name]:
                raise ValueError(f"model takes the place of {name}: set that in {model}")

    def _from_parts(self) -> Model:
        behaviour = _look_up("behaviour", self.behaviour, READY, {})
        if not isinstance(behaviour, Behaviour):
            raise ValueError(f"{self.behaviour} is not a behaviour: use iidlp.behaviour")
        network = _look_up("network", self.network, {"mlp": None}, self.arguments)
        if plugins.is_plugin(self.network):
            from flax import nnx  # It is slow to import.

            network = _made(self.network, network, (Network, nnx.Module), behaviour.parameters)
            if not isinstance(network, Network | nnx.Module):
                raise ValueError(f"{self.network} is neither a network nor a function to one")
        return Model(behaviour, network, individual=self.individual.replace(",", " ").split())


def method(name: str, fields: Fields, recipe: recipes.Recipe) -> Method:
    """A method. One that needs a posterior and has no learner gets `Bayes`, as in a live study."""
    found = _look_up("method", name, recipes.methods(recipe), fields)
    found = _made(name, found, (Method, Policy), recipe)
    if not isinstance(found, Method | Policy):
        raise ValueError(f"{name} is not a Method, a Policy or a function from a Recipe to either")
    made = Method.of(found)
    if made.inference is None and any(part.needs for part in made.parts):
        return made.replace(inference=recipe.bayes)
    return made


def evaluator(
    name: str, fields: Fields, models: Models, start: Weights | None, recipe: recipes.Recipe
) -> Evaluator | None:
    """An evaluator, or None. `published` trains from the weights `start`."""
    evaluators = {
        "bayes": BayesEvaluator(models.stated, recipe.bayes),
        "mle": LikelihoodEvaluator(models.trained),
        "published": published_evaluator(models.trained, start),
        NO_EVALUATOR: None,
    }
    found = _look_up("evaluator", name, evaluators, fields)
    if name != NO_EVALUATOR and (isinstance(found, type) or not callable(found)):
        raise ValueError(f"{name} is neither an Evaluator nor a function (key, history, test)")
    return cast(Evaluator | None, trees.as_pytree(found))


def metrics(names: Sequence[str], fields: Fields) -> dict[str, Metric]:
    """The user's metrics by name, in their order."""
    found: dict[str, Metric] = collections.OrderedDict()  # JAX would sort a plain dictionary.
    for name in names:
        if not plugins.is_plugin(name):
            raise ValueError(
                f"metrics names your own code as module:name: to table {name}, use --config.show"
            )
        metric = arguments.load("metric", name, fields)
        if isinstance(metric, type) or not callable(metric):
            raise ValueError(f"{name} is not a function (key, checkpoint)")
        found[name] = trees.as_pytree(metric)
    return found


def outcomes(evaluator: Evaluator | None, world: World) -> tuple[str, ...]:
    """The columns that the evaluator gives about the world's decision, if there is one."""
    problem = world.test and world.test.problem
    if not (problem and isinstance(evaluator, BayesEvaluator)):
        return ()
    return ("regret",) if problem.earnings is None else ("regret", "earnings")


def _made(name: str, plugin: object, kinds: tuple[type, ...], given: object) -> object:
    """The plug-in if it is one of `kinds` already, or else what it makes, of `given` if it asks."""
    if not callable(plugin) or (isinstance(plugin, kinds) and not isinstance(plugin, type)):
        return plugin
    return arguments.call(name, plugin, *[given] * arguments.takes_input(plugin))


def _look_up(role: str, name: str, known: Mapping[str, object], fields: Fields) -> object:
    if plugins.is_plugin(name):
        return arguments.load(role, name, fields)
    if name not in known:
        raise ValueError(f"unknown {role} {name!r}: choose from {', '.join(known)} or module:name")
    return known[name]
