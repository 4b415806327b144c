"""The schema of a sweep's configuration: every `--config.FIELD`, its type and its default.

These names and defaults are stored in each run's label and hashed into the default work folder's
name. They are therefore written out here, and do not follow the classes that they configure.
"""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence

import docstring_parser
import msgspec

type Value = bool | int | float | str | list[str]
type Fields = dict[str, Value]
"""A configuration as a flat dictionary with dotted names, such as `world.people`."""
type Axes = Mapping[str, Sequence[Value]]
"""The values of each swept field."""

GRID = ("methods", "settings", "seeds", "first_seed", "baseline", "show", "against", "spread")
"""Fields that say which runs to make and how to report them, and change no run's result."""
ROLES = {
    "method": "methods",
    "setting": "settings",
    "model": "model",
    "network": "network",
    "evaluator": "evaluator",
    "metric": "metrics",
}
"""The field `ROLE.NAME` sets a parameter of the plug-ins that the role's own field names."""
PLUGINS = (*ROLES.values(), "behaviour")
"""Fields that may name the user's code as `module:name`."""
ADDED = (
    *("individual", "metrics", "model"),
    *("world.fixed_candidates", "world.random_effect", "world.stay"),
)
"""Fields that the first release lacked. At their defaults they leave a folder's name as it was."""
USUAL_PERIODS = 15
"""The length of a run, unless the configuration or the setting gives another."""


def is_argument(field: str) -> bool:
    """Whether `field` sets a parameter of a plug-in, as `method.temperature` does."""
    role, _, name = field.partition(".")
    return role in ROLES and bool(name)


@dataclasses.dataclass(frozen=True)
class WorldConfig:
    """The simulated settings A to E.

    Attributes:
        people: Respondents who arrive in each period.
        features: Covariates in each respondent's context.
        candidates: Candidate designs in each period.
        options: Options in each design, the outside option included.
        test_options: The same in the test set. 0 keeps world.options.
        test_size: Respondents in the test set.
        arrival_drift: How far every covariate's mean moves in each period.
        candidate_drift: The growth in the log of portfolio means and variances in each period.
        risk: The least variance of an optimised portfolio, as a multiple of its squared mean.
        stay: For how many periods a cohort returns before the next replaces it.
        fixed_candidates: Whether every period offers the first period's candidates.
        random_effect: The standard deviation of each respondent's own term in risk aversion.
    """

    people: int = 50
    features: int = 16
    candidates: int = 10
    options: int = 2
    test_options: int = 0
    test_size: int = 5000
    arrival_drift: float = 0.0
    candidate_drift: float = 0.0
    risk: float = 0.0
    stay: int = 1
    fixed_candidates: bool = False
    random_effect: float = 0.0


@dataclasses.dataclass(frozen=True)
class BayesConfig:
    """The Markov chain sampler of the method `auto` and of the evaluator `bayes`.

    Attributes:
        chains: Markov chains.
        draws: Posterior draws kept from each chain.
        leapfrog_steps: Gradients in each iteration of Hamiltonian Monte Carlo.
        warmup: Tuning iterations before each stretch of sampling.
        max_r_hat: The largest R-hat at which the chains count as mixed.
        max_attempts: The most stretches of sampling in one fit.
    """

    chains: int = 4
    draws: int = 32
    leapfrog_steps: int = 16
    warmup: int = 10
    max_r_hat: float = 1.3
    max_attempts: int = 3


@dataclasses.dataclass(frozen=True)
class EpigConfig:
    """The criterion of `auto`, the expected predictive information gain.

    Attributes:
        targets: Pairs of a respondent and a design that the predictive gain is averaged over.
        draws: The most posterior draws for the predictive gain.
    """

    targets: int = 256
    draws: int = 512


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """What the learners that are trained by stochastic gradients have in common.

    Attributes:
        learning_rate: Adam's step size.
        batch_size: Answers in each gradient step.
        max_epochs: The most passes over the answers.
        patience: Training stops after this many epochs without a better score.
    """

    learning_rate: float = 0.001
    batch_size: int = 50
    max_epochs: int = 5000
    patience: int = 9


@dataclasses.dataclass(frozen=True)
class MleConfig(TrainingConfig):
    """Maximum likelihood, for the learnt prior, PreEntropy and MinMaxPro.

    Attributes:
        restarts: Networks to train. The one with the lowest held-out loss is kept.
        validation_fraction: The share of answers that is held out.
        cross_validate: Whether the restarts hold out successive folds, and not random parts.
    """

    restarts: int = 4
    validation_fraction: float = 0.2
    cross_validate: bool = False


@dataclasses.dataclass(frozen=True)
class VariationalConfig(TrainingConfig):
    """Mean-field variational inference, for ID and the ID-LP family.

    Attributes:
        draws: Draws of the weights in each gradient step.
        start_scale: The standard deviation that each weight starts with.
        start_ratio: What is added to that, as a multiple of the size of the weight's mean.
        kl_weight: The weight of the Kullback-Leibler divergence from the prior.
        average_kl: Whether that divergence is averaged within each weight tensor, and not summed.
        warm_start: Whether each fit starts from the last one.
    """

    learning_rate: float = 0.02
    max_epochs: int = 200
    draws: int = 16
    start_scale: float = 0.05
    start_ratio: float = 0.0
    kl_weight: float = 1.0
    average_kl: bool = False
    warm_start: bool = False


@dataclasses.dataclass(frozen=True)
class LaplaceConfig:
    """The Laplace approximation of LaplaceInfer.

    Attributes:
        max_steps: The most L-BFGS steps in the search for the mode.
        tolerance: The search stops when a step gains fewer nats than this.
        diagonal: Whether to keep only the diagonal of the curvature.
    """

    max_steps: int = 100
    tolerance: float = 0.0001
    diagonal: bool = False


@dataclasses.dataclass(frozen=True)
class EigConfig:
    """The criterion of the paper's Bayesian methods, the expected information gain.

    Attributes:
        estimator: Of the expected information gain: summed, per_person, shared or nested.
        draws: Posterior draws, which are the outer draws of a nested estimator.
        inner_draws: The inner draws of a nested estimator.
    """

    estimator: str = "summed"
    draws: int = 500
    inner_draws: int = 1500


@dataclasses.dataclass(frozen=True)
class AlternationConfig:
    """I-ID-LP's alternation between the posterior and the design.

    Attributes:
        max_rounds: The most rounds of I-ID-LP.
        stop: rise stops on a small rise in the bound, repeat on a repeated design, either on both.
        threshold: The rise in nats that counts as small.
        gain_weight: The weight of the information gain against the evidence lower bound.
        step_draws: Draws of the weights in each gradient step of a round.
        draws: Draws of the weights for choosing a round's design.
        joint: Whether the gain is that of the cohort's joint answer, and not a sum over people.
    """

    max_rounds: int = 10
    stop: str = "either"
    threshold: float = 0.01
    gain_weight: float = 1.0
    step_draws: int = 32
    draws: int = 500
    joint: bool = False


@dataclasses.dataclass(frozen=True)
class Config:
    """A sweep's configuration. The defaults are small enough for a first run.

    Attributes:
        methods: The design methods to compare, each a built-in name or module:name.
        settings: The worlds to compare them in: A to E, location, ces, discounting, streams in
            the data folder or module:name.
        seeds: How many seeds.
        first_seed: The lowest seed.
        periods: Periods in each run. 0 is the setting's own number if it has one, or else 15.
        questions: Questions for each respondent in a period.
        data: A folder of recorded streams, in which setting X is X.npz.
        evaluator: The learner that scores the answers: bayes, mle, published, none or module:name.
        metrics: Your own metrics, each a function (key, checkpoint) as module:name.
        first_scored: The first period to score.
        contrastive: Contrastive draws for the columns spce and snmc. 0 leaves those out, unless
            the setting is a task and there is no other metric.
        optimise: Whether methods with a posterior search for designs, in place of the candidates.
        min_gain: Methods with a posterior stop below this many nats per answer. 0 never stops.
        budget: The most questions to ask in a run. 0 is no limit.
        baseline: The method that paired differences are taken from.
        show: The columns to table and plot, each NAME, NAME:higher or NAME:lower for the better.
        against: A column to plot them against, such as seconds, as well as the period.
        spread: The spread over seeds to show, sd or se. Empty is se for spce and snmc, or else sd.
        model: Your own Model as module:name, in place of behaviour, network and individual.
        behaviour: The likelihood: a ready one, such as mean_variance, or module:name.
        individual: The parameters that have a random effect for each respondent, as a,b.
        constrained: Whether the paper's methods keep the constraints on the parameters.
        network: The map from a context to parameters: mlp or module:name.
        width: Units in each hidden layer of mlp.
        depth: Hidden layers of mlp.
        start: The weights that maximum likelihood starts from: random or published.
        random_prior_scale: The standard deviation of ID's prior.
        learnt_prior_scale: The standard deviation of the ID-LP family's prior.
        laplace_prior_scale: The standard deviation of LaplaceInfer's prior.
        fixed_opening: Whether the paper's methods other than ID show candidate 0 in period 1.
    """

    methods: tuple[str, ...] = ("auto", "I-ID-LP", "Random")
    settings: tuple[str, ...] = ("A",)
    seeds: int = 3
    first_seed: int = 0
    periods: int = 0
    questions: int = 1
    data: str = ""
    evaluator: str = "bayes"
    metrics: tuple[str, ...] = ()
    first_scored: int = 1
    contrastive: int = 0
    optimise: bool = False
    min_gain: float = 0.0
    budget: int = 0
    baseline: str = ""
    show: tuple[str, ...] = ()
    against: str = ""
    spread: str = ""
    model: str = ""
    behaviour: str = "mean_variance"
    individual: str = ""
    constrained: bool = True
    network: str = "mlp"
    width: int = 16
    depth: int = 2
    start: str = "random"
    random_prior_scale: float = 0.3
    learnt_prior_scale: float = 0.3
    laplace_prior_scale: float = 0.03
    fixed_opening: bool = False
    world: WorldConfig = WorldConfig()
    bayes: BayesConfig = BayesConfig()
    epig: EpigConfig = EpigConfig()
    mle: MleConfig = MleConfig()
    variational: VariationalConfig = VariationalConfig()
    laplace: LaplaceConfig = LaplaceConfig()
    eig: EigConfig = EigConfig()
    alternation: AlternationConfig = AlternationConfig()

    @classmethod
    def of(cls, fields: Fields) -> "Config":
        """The configuration that has these values, and the defaults for any others."""
        sections: dict[str, Fields] = {"": {}}
        for name, value in fields.items():
            if not is_argument(name):
                section, _, field = name.rpartition(".")
                sections.setdefault(section, {})[field] = value
        return msgspec.convert({**sections.pop(""), **sections}, cls)


def flatten(nested: Mapping[str, object]) -> dict[str, object]:
    """The values of nested dictionaries under dotted names."""
    flat: dict[str, object] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[name] = value
    return flat


DEFAULTS = msgspec.convert(dict(sorted(flatten(dataclasses.asdict(Config())).items())), Fields)
"""Every field at its default."""


def meanings(section: type = Config) -> dict[str, str]:
    """What each field means, as the docstrings above say it."""
    found = {
        attribute.arg_name: attribute.description or ""
        for owner in section.__mro__
        for attribute in docstring_parser.google.parse(inspect.getdoc(owner)).params
    }
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.default):
            inner = meanings(type(field.default))
            found |= {f"{field.name}.{name}": meaning for name, meaning in inner.items()}
    return found
