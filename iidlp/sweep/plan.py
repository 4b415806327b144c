"""From a configuration to its runs. Every name and file is checked before anything runs."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from iidlp.base import trees
from iidlp.base.types import Key, Weights
from iidlp.base.version import VERSION
from iidlp.design import recipes
from iidlp.design.alternation import Alternation
from iidlp.design.method import Method
from iidlp.design.search import Search
from iidlp.design.selection import Rank
from iidlp.design.stopping import Stopping
from iidlp.host import plugins
from iidlp.inference.bayes import Bayes
from iidlp.inference.fitting import Feature
from iidlp.models.behaviour import Behaviour
from iidlp.models.choice import mean_variance
from iidlp.models.model import Model
from iidlp.models.network import MLP
from iidlp.simulation import evaluation
from iidlp.simulation.settings import SETTINGS, simulate_setting
from iidlp.simulation.world import World
from iidlp.sweep import loading
from iidlp.sweep.fields import GRID, Fields, build_recipe, section

WEIGHTS_FILE = "initial_weights.npz"
_SCORING = ("evaluator", "first_scored", "contrastive")
_BEHAVIOURS = {"mean_variance": mean_variance}


@dataclasses.dataclass(frozen=True)
class Label:
    """Which run this is, and everything that its result depends on."""

    setting: str
    method: str
    seed: int
    point: Fields  # the values of the swept fields
    fields: Fields  # the other fields that affect results
    inputs: dict[str, str]  # digests of data and plug-in code, and the library's version

    def __str__(self) -> str:
        point = "".join(f", {field}={value}" for field, value in self.point.items())
        return f"{self.method} in {self.setting} with seed {self.seed}{point}"


@dataclasses.dataclass(frozen=True)
class Run:
    """One method in one setting with one seed."""

    label: Label
    model: Model
    method: Method
    world: Callable[[Key], World]
    questions: int
    evaluator: evaluation.Evaluator
    first_scored: int
    contrastive: int

    @property
    def collection(self) -> tuple[Any, ...]:
        """What determines the history. Runs that differ only in their scoring share one."""
        point = [item for item in self.label.point.items() if item[0] not in _SCORING]
        return self.label.setting, self.label.method, self.label.seed, *point


class Plan:
    """The runs of settings, methods, seeds and every combination of the swept values."""

    def __init__(self, fields: Fields, sweeps: Mapping[str, Sequence[Any]]) -> None:
        for name in sweeps:
            if name in GRID:
                raise ValueError(f"{name} cannot be swept: set it with --config.{name}")
        for name in ("methods", "settings"):
            if not fields[name]:
                raise ValueError(f"{name} is empty")
        fixed = {k: v for k, v in fields.items() if k not in (*GRID, "data", *sweeps)}
        runs: list[Run] = []
        for values in itertools.product(*(dict.fromkeys(values) for values in sweeps.values())):
            point = dict(zip(sweeps, values, strict=True))
            runs += _runs(fields | point, Label("", "", 0, point, fixed, {}))
        self.runs = sorted(runs, key=lambda run: run.label.seed)
        self.labels = [run.label for run in self.runs]
        self.methods = _method_names(fields["methods"])
        self._configuration = json.dumps([fields, sweeps])

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process plans again, since a user's functions may not pickle."""
        return _planned, (self._configuration,)


@functools.lru_cache(1)
def _planned(configuration: str) -> Plan:
    return Plan(*json.loads(configuration))


def _method_names(names: Sequence[str]) -> list[str]:
    """The names as results spell them, without repeats."""
    return list(dict.fromkeys(n if plugins.is_plugin(n) else recipes.method_name(n) for n in names))


def _runs(fields: Fields, label: Label) -> Iterator[Run]:
    for name in ("seeds", "periods", "questions", "width"):
        if fields[name] < 1:
            raise ValueError(f"{name} must be positive, not {fields[name]}")
    for name in ("first_seed", "depth", "contrastive", "min_gain", "budget"):
        if not 0 <= fields[name] < 2**31:
            raise ValueError(f"{name} must be between 0 and 2**31, not {fields[name]}")
    if not 1 <= fields["first_scored"] <= fields["periods"]:
        raise ValueError(f"first_scored must be a period from 1 to {fields['periods']}")
    if fields["start"] not in ("random", "published"):
        raise ValueError(f"unknown start {fields['start']!r}: choose from random, published")
    model = _model(fields)
    fitted = (
        model if fields["constrained"] else Model(model.behaviour.unconstrained(), model.network)
    )
    # Width and depth are those of the paper's network, which the Bayesian learner does not use.
    bayesian = Model(model.behaviour) if fields["network"] == "mlp" else model
    origin = f" in {fields['data']}" if "data" in label.point else ""
    seeds = range(fields["first_seed"], fields["first_seed"] + fields["seeds"])
    published = "published" in (fields["start"], fields["evaluator"])
    weights = (
        Path(fields["data"], WEIGHTS_FILE).expanduser() if fields["data"] and published else None
    )

    for setting, world, source in _worlds(fields, model.behaviour):
        example = world(jax.random.key(0))
        if fields["contrastive"] and example.prior is None:
            raise ValueError(f"contrastive needs a prior over the truth, which {setting} lacks")
        start = _start(weights, model, example) if published else None
        recipe = build_recipe(fields)
        if fields["start"] == "published":
            recipe = dataclasses.replace(recipe, mle=recipe.mle.replace(start=start))
        evaluator = _evaluator(
            fields["evaluator"],
            bayesian if fields["evaluator"] == "bayes" else model,
            start,
            recipe,
        )
        for name in _method_names(fields["methods"]):
            method = _with_options(_method(name, recipe), fields, example)
            own = bayesian if isinstance(method.inference, Bayes) else fitted
            used = (name, setting, fields["behaviour"], fields["network"], fields["evaluator"])
            inputs: dict[str, str] = {}
            for plugin in filter(plugins.is_plugin, used):
                inputs |= plugins.source_digests(plugin)
            inputs |= {"the library": VERSION, f"setting {setting}{origin}": source}
            if weights:
                inputs[WEIGHTS_FILE + origin] = plugins.file_digest(weights)
            for seed in seeds:
                named = dataclasses.replace(
                    label, setting=setting, method=name, seed=seed, inputs=inputs
                )
                scoring = evaluator, fields["first_scored"], fields["contrastive"]
                yield Run(named, own, method, world, fields["questions"], *scoring)


def _model(fields: Fields) -> Model:
    behaviour = _look_up("behaviour", fields["behaviour"], _BEHAVIOURS)
    if not isinstance(behaviour, Behaviour):
        raise ValueError(f"{fields['behaviour']} is not a behaviour: use iidlp.behaviour")
    mlp = MLP(behaviour.parameters, (fields["width"],) * fields["depth"])
    network = _look_up("network", fields["network"], {"mlp": mlp})
    if callable(network) and (isinstance(network, type) or not hasattr(network, "apply")):
        network = _call(fields["network"], network, behaviour.parameters)
    return Model(behaviour, network)


def _method(name: str, recipe: recipes.Recipe) -> Method:
    method = _look_up("method", name, recipes.methods(recipe))
    if callable(method):
        method = _call(name, method, recipe)
    if not isinstance(method, Method):
        raise ValueError(f"{name} is neither a Method nor a function from a Recipe to one")
    return method


def _with_options(method: Method, fields: Fields, world: World) -> Method:
    """Adds the budget to any method, and the search and the least gain to one with a posterior."""
    uncertain = Feature.UNCERTAINTY in getattr(method.inference, "provides", Feature.NONE)
    if fields["optimise"] and world.space is None:
        raise ValueError("optimise needs a simulated world that has a space of designs")
    if fields["optimise"] and uncertain and world.space is not None:
        per_person = not isinstance(method.selection, Rank | Alternation)
        method = method.replace(search=Search(world.space, per_person))
    min_gain = fields["min_gain"] if uncertain else 0
    if min_gain or fields["budget"]:
        method = method.replace(stopping=Stopping(min_gain or None, fields["budget"] or None))
    return method


def _evaluator(
    name: str, model: Model, start: Weights | None, recipe: recipes.Recipe
) -> evaluation.Evaluator:
    evaluators = {
        "bayes": evaluation.BayesEvaluator(model, recipe.bayes),
        "mle": evaluation.LikelihoodEvaluator(model),
        "published": evaluation.published_evaluator(model, start),
    }
    return trees.as_pytree(_look_up("evaluator", name, evaluators))


def _worlds(
    fields: Fields, behaviour: Behaviour
) -> Iterator[tuple[str, Callable[[Key], World], str]]:
    """Each setting's name, its world as a function of a key, and where that comes from."""
    periods, simulated = fields["periods"], not fields["data"]
    names = (n.upper() if simulated and n.upper() in SETTINGS else n for n in fields["settings"])
    for name in dict.fromkeys(names):
        world: Callable[[Key], World]
        if plugins.is_plugin(name):
            world, source = functools.partial(plugins.load(name), periods=periods), "simulated"
            if not isinstance(_call(name, world, jax.random.key(0)), World):
                raise ValueError(f"{name} must be a function (key, periods) that returns a World")
        elif simulated:
            options = section(fields, "world") | {"name": name, "periods": periods}
            world, source = functools.partial(simulate_setting, **options), "simulated"
        else:
            path = Path(fields["data"], f"{name}.npz").expanduser()
            stream = loading.load_stream(path, behaviour, periods=periods)
            world, source = functools.partial(_constant, stream), plugins.file_digest(path)
        yield name, world, source


def _start(path: Path | None, model: Model, world: World) -> Weights:
    """The weights that every published fit starts from: the file's, or one fixed draw."""
    drawn = model.init(jax.random.key(0), world.contexts[0])
    if path is None:
        return drawn
    weights = loading.load_weights(path)
    given, needed = jax.tree.map(lambda leaf: leaf.shape, (weights, drawn))
    if given != needed:
        raise ValueError(f"{path} does not fit the network, which has weights {needed}")
    return weights


def _look_up(kind: str, name: str, known: Mapping[str, Any]) -> Any:
    if plugins.is_plugin(name):
        return plugins.load(name)
    if name not in known:
        raise ValueError(f"unknown {kind} {name!r}: choose from {', '.join(known)} or module:name")
    return known[name]


def _call(name: str, function: Callable[..., Any], argument: Any) -> Any:
    try:
        return function(argument)
    except Exception as error:
        raise ValueError(f"{name} failed: {type(error).__name__}: {error}") from error


def _constant(world: World, key: Key) -> World:
    return world
