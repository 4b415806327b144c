"""From a configuration to its runs. Every name and file is checked before anything runs."""

import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from flax import struct

from iidlp.base.trees import static
from iidlp.base.types import Key, Tree, Weights
from iidlp.base.version import VERSION
from iidlp.design.method import Method
from iidlp.design.search.candidates import Search
from iidlp.design.selection.rank import Rank
from iidlp.design.stopping import Stopping
from iidlp.host import plugins
from iidlp.inference.base import Feature
from iidlp.paper import recipes
from iidlp.paper.alternation import Alternation
from iidlp.population.model import Model
from iidlp.simulation.checkpoint import Metric
from iidlp.simulation.evaluation import Evaluator
from iidlp.simulation.world import World
from iidlp.sweep import arguments, loading, parts, settings
from iidlp.sweep.config import GRID, Axes, Config, Fields, is_argument
from iidlp.sweep.recipe import build_recipe
from iidlp.sweep.sharing import Sharing, reads_model

WEIGHTS_FILE = "initial_weights.npz"
_TASK_CONTRASTS = 2000


@dataclasses.dataclass(frozen=True)
class Label:
    """Which run this is, and everything that its result depends on."""

    setting: str
    method: str
    seed: int
    point: Fields  # the values of the swept fields
    fields: Fields  # the other fields that affect results
    inputs: dict[str, str]  # digests of data and plug-in code, and the library's version
    # For each plug-in, its parameters that are neither swept nor at their defaults.
    arguments: dict[str, Fields] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        point = "".join(f", {field}={value}" for field, value in self.point.items())
        return f"{self.method} in {self.setting} with seed {self.seed}{point}"


class Scoring(struct.PyTreeNode):
    """What is measured in a run. None of it changes which answers are collected."""

    evaluator: Evaluator | None
    metrics: dict[str, Metric]  # by `module:name`
    model: Model | None  # the one that the metrics see, if there are any
    first: int = static()  # the first period to score
    contrastive: int = static()
    outcomes: tuple[str, ...] = static()  # the columns about a decision


@dataclasses.dataclass(frozen=True)
class Run:
    """One method in one setting with one seed."""

    label: Label
    model: Model
    method: Method
    world: Callable[[Key], World]
    questions: int
    scoring: Scoring
    collection: str  # the same for runs that collect the same answers
    digest: str  # the same for those of them that are scored alike too
    program: Hashable  # the same for runs whose answers one compiled program can collect


class Plan:
    """The runs of settings, methods, seeds and every combination of the swept values.

    Args:
        fields: The value of every field of the configuration.
        axes: The values of each swept field, which take the place of its value in `fields`.

    Attributes:
        runs: Every run, in order of seed.
        labels: Their labels.
        methods: The methods' names, as the results spell them.
        baseline: The method to compare the others with, if one is configured.
    """

    def __init__(self, fields: Fields, axes: Axes) -> None:
        for name in axes:
            if name in (*GRID, "metrics"):
                raise ValueError(f"{name} cannot be swept: set it with --config.{name}")
        for name in ("methods", "settings"):
            if not fields[name]:
                raise ValueError(f"{name} is empty")
        sharing, runs = Sharing(), list[Run]()
        for values in itertools.product(*(dict.fromkeys(values) for values in axes.values())):
            runs += _Point(fields, dict(zip(axes, values, strict=True)), sharing).runs()
        self.runs = sorted(runs, key=lambda run: run.label.seed)
        self.labels = [run.label for run in self.runs]
        config = Config.of(fields)
        self.methods, self.baseline = _method_names(config.methods), config.baseline
        self._configuration = json.dumps([fields, axes])

    def __reduce__(self) -> tuple[Callable[[str], "Plan"], tuple[str]]:
        """Another process plans again, since a user's functions may not pickle."""
        return _planned, (self._configuration,)


def signature(tree: Tree) -> Hashable:
    """What pytrees must share to be stacked."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))


@functools.lru_cache(1)
def _planned(configuration: str) -> Plan:
    return Plan(*json.loads(configuration))


class _Point:
    """Builds the runs at one combination of the swept values."""

    def __init__(self, fields: Fields, point: Fields, sharing: Sharing) -> None:
        self.fields, self.point, self.sharing = fields | point, point, sharing
        self.config = Config.of(self.fields)
        _check_ranges(self.config)

    def runs(self) -> list[Run]:
        runs = [run for name in settings.names(self.config) for run in self._runs_in(name)]
        asked = self.config.evaluator not in (Config.evaluator, parts.NO_EVALUATOR)
        if asked and all(run.scoring.evaluator is None for run in runs):
            raise ValueError(f"the evaluator {self.config.evaluator} needs a world with a test set")
        return runs

    def _runs_in(self, place: str) -> Iterator[Run]:
        config, sharing = self.config, self.sharing
        chosen = parts.ModelFields.of(config, self.fields)
        models = sharing.once(chosen.build)
        setting = settings.build(place, config, self.fields, models.stated.behaviour)
        if setting.model is not None and not config.model:
            models = sharing.once(chosen.around, setting.model, f"the model of {place}")
        world = functools.partial(_world, sharing, setting.world)
        example = sharing.reusing_structure(sharing.once(_example, place, setting.world))
        self._check_world(place, example)

        published = "published" in (config.start, config.evaluator)
        file = Path(config.data, WEIGHTS_FILE).expanduser() if config.data and published else None
        start = _start(file, models.trained, example) if published else None
        recipe = build_recipe(config)
        if config.start == "published":
            recipe = dataclasses.replace(recipe, mle=recipe.mle.replace(start=start))
        evaluator = parts.evaluator(config.evaluator, self.fields, models, start, recipe)
        evaluator = None if example.test is None else evaluator
        metrics = parts.metrics(config.metrics, self.fields)
        unscored = example.test is None and not metrics and example.latents is not None
        contrasts = config.contrastive or _TASK_CONTRASTS * unscored
        outcomes = parts.outcomes(evaluator, example)
        origin = f" in {config.data}" if "data" in self.point else ""
        inputs = {"the library": VERSION, f"setting {place}{origin}": setting.source}
        if file:
            inputs[WEIGHTS_FILE + origin] = plugins.file_digest(file)

        for name in _method_names(config.methods):
            own = arguments.chosen("method", name, self.fields)
            method = _with_options(sharing.once(parts.method, name, own, recipe), config, example)
            model = models.for_learner(method.inference)
            seen = model if metrics else None
            scoring = Scoring(evaluator, metrics, seen, config.first_scored, contrasts, outcomes)
            model, method = sharing.reusing_structure(model), sharing.reusing_structure(method)
            scoring = sharing.reusing_structure(scoring)
            read = self._read_by(method, model, example)
            collecting = place, name, setting.world, read, method, config.questions
            collection = sharing.digest([sharing.digest(part) for part in collecting])
            digest = sharing.digest([collection, sharing.digest(scoring)])
            program = signature((model, method, example)), config.questions
            label = self._label(place, name, example.periods, inputs)
            for seed in range(config.first_seed, config.first_seed + config.seeds):
                named, built = dataclasses.replace(label, seed=seed), (model, method, world)
                digests = f"{collection}.{seed}", f"{digest}.{seed}"
                yield Run(named, *built, config.questions, scoring, *digests, program)

    def _check_world(self, name: str, world: World) -> None:
        if self.config.contrastive and world.prior is None:
            raise ValueError(f"contrastive needs a prior over the truth, which {name} lacks")
        if not 1 <= self.config.first_scored <= world.periods:
            raise ValueError(f"first_scored must be a period from 1 to {world.periods}")

    def _read_by(self, method: Method, model: Model, world: World) -> object:
        """As much of the model as the answers depend on. Its likelihood gives them their type."""
        swept = any(map(parts.ModelFields.covers, self.point))  # The check traces the method.
        if swept and not self.sharing.once(
            reads_model, model, method, world, self.config.questions
        ):
            return model.behaviour.function, model.behaviour.fixed
        return model

    def _label(self, setting: str, method: str, periods: int, inputs: dict[str, str]) -> Label:
        config = self.config
        used = [("method", method), ("setting", setting), ("model", config.model)]
        used += [("behaviour", config.behaviour), ("network", config.network)]
        used += [("evaluator", config.evaluator), *(("metric", name) for name in config.metrics)]
        fixed = self.fields | {"periods": config.periods or periods}
        fixed = {k: v for k, v in fixed.items() if k not in (*GRID, "data", *self.point)}
        code, given = dict[str, str](), dict[str, Fields]()
        for role, name in used:
            if plugins.is_plugin(name):
                code |= self.sharing.once(plugins.source_digests, name)
                code |= self.sharing.once(_named_files, arguments.chosen(role, name, self.fields))
                given[name] = given.get(name, {}) | arguments.chosen(role, name, fixed)
        fields = {name: value for name, value in fixed.items() if not is_argument(name)}
        return Label(setting, method, 0, self.point, fields, code | inputs, given)


def _named_files(parameters: Fields) -> dict[str, str]:
    """The digests of the files that a plug-in's parameters name, such as a trained policy's."""
    texts = (value for value in parameters.values() if isinstance(value, str))
    # Unlike `Path.is_file`, this takes any text, however long.
    return {text: plugins.file_digest(Path(text)) for text in filter(os.path.isfile, texts)}


def _method_names(names: Sequence[str]) -> list[str]:
    """The names as results spell them, without repeats."""
    return list(dict.fromkeys(n if plugins.is_plugin(n) else recipes.method_name(n) for n in names))


def _check_ranges(config: Config) -> None:
    values = vars(config)
    for name in ("seeds", "questions", "width"):
        if values[name] < 1:
            raise ValueError(f"{name} must be positive, not {values[name]}")
    for name in ("periods", "first_seed", "depth", "contrastive", "min_gain", "budget"):
        if not 0 <= values[name] < 2**31:
            raise ValueError(f"{name} must be between 0 and 2**31, not {values[name]}")
    if config.start not in ("random", "published"):
        raise ValueError(f"unknown start {config.start!r}: choose from random, published")


def _with_options(method: Method, config: Config, world: World) -> Method:
    """Adds the budget, the least gain if there is a posterior, and the search if scores too."""
    uncertain = method.inference is not None and Feature.UNCERTAINTY in method.inference.provides
    if config.optimise and world.space is None:
        raise ValueError("optimise needs a simulated world that has a space of designs")
    if config.optimise and uncertain and world.space is not None:
        per_person = not isinstance(method.selection, Rank | Alternation)
        search = Search(world.space, per_person)
        method = method.within(world.space) if method.policy else method.replace(search=search)
    min_gain = config.min_gain if uncertain else 0
    if min_gain or config.budget:
        method = method.replace(stopping=Stopping(min_gain or None, config.budget or None))
    return method


def _example(name: str, world: Callable[[Key], World]) -> World:
    """One of a setting's worlds, which shows what all of them have."""
    key = jax.random.key(0)
    example = arguments.call(name, world, key) if plugins.is_plugin(name) else world(key)
    if not isinstance(example, World):
        raise ValueError(f"{name} must be a function (key, periods) that returns a World")
    return example


def _world(sharing: Sharing, world: Callable[[Key], World], key: Key) -> World:
    return sharing.reusing_structure(world(key))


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
