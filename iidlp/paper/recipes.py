"""The built-in methods as a table, and the two sets of values that they run with."""

import dataclasses
import math

from iidlp.base.types import Scalar, Weights
from iidlp.design import criteria
from iidlp.design.criteria import InformationGain, PredictiveGain
from iidlp.design.lookahead.methods import lookahead_methods
from iidlp.design.method import Method
from iidlp.design.recommended import recommended_methods
from iidlp.design.selection.rank import Rank
from iidlp.inference.automatic import Automatic
from iidlp.inference.mcmc.bayes import Bayes
from iidlp.inference.weight_space.laplace import Laplace
from iidlp.inference.weight_space.maximum_likelihood import MaximumLikelihood
from iidlp.inference.weight_space.priors import LearntPrior, RandomPrior
from iidlp.inference.weight_space.variational import Variational
from iidlp.paper.alternation import Alternation
from iidlp.paper.baselines import AttributeSum, LeastConfidence, PredictiveEntropy


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The values shared by the methods of one comparison. `Recipe()` is the default.

    Attributes:
        bayes: The learner of `auto`.
        epig: Its criterion.
        mle: The fit behind the learnt prior, PreEntropy and MinMaxPro.
        variational: The fit of ID and the ID-LP family, each of which sets its prior.
        laplace: The fit of LaplaceInfer, which sets its prior too.
        eig: The criterion of all of those.
        alternation: I-ID-LP's rounds.
        random_prior_scale: The standard deviation of ID's prior.
        learnt_prior_scale: The standard deviation of Eq. (7).
        laplace_prior_scale: The same for LaplaceInfer.
        fixed_opening: Whether the paper's methods other than ID show candidate 0 in period 1.

    >>> iidlp.get_method("ID", iidlp.Recipe(eig=iidlp.InformationGain(draws=100))).criterion.draws
    100
    """

    bayes: Bayes = Bayes()
    epig: PredictiveGain = PredictiveGain()
    mle: MaximumLikelihood = MaximumLikelihood(restarts=4)
    variational: Variational = Variational()
    laplace: Laplace = Laplace()
    eig: InformationGain = InformationGain(draws=500)
    alternation: Alternation = Alternation(draws=500)
    random_prior_scale: Scalar = RandomPrior.scale
    learnt_prior_scale: Scalar = LearntPrior.scale
    laplace_prior_scale: Scalar = 0.03
    fixed_opening: bool = False

    def __post_init__(self) -> None:
        positive = {
            "random_prior_scale": self.random_prior_scale,
            "learnt_prior_scale": self.learnt_prior_scale,
            "laplace_prior_scale": self.laplace_prior_scale,
            "mle.learning_rate": self.mle.learning_rate,
            "variational.learning_rate": self.variational.learning_rate,
            "variational.kl_weight": self.variational.kl_weight,
            "1 - mle.validation_fraction": 1 - self.mle.validation_fraction,
        }
        for name, value in positive.items():
            if isinstance(value, int | float) and not 0 < value < math.inf:
                raise ValueError(f"{name} must be positive and finite, not {value}")


def published_recipe(start: Weights | None = None) -> Recipe:
    """The values in the authors' code (Zhou and Yu, 2025).

    Their model is `Model(mean_variance.unconstrained())`. Their loss per batch of 50 is the mean
    negative log-likelihood plus (50/n) (KL - 10 log g), which times n weighs the KL divergence by
    50 and log g by 500.

    Args:
        start: Their starting weights, from `load_weights`. By default they are drawn.

    Returns:
        A recipe for `get_method` or `methods`.

    >>> iidlp.published_recipe().variational.kl_weight
    50.0
    """
    return Recipe(
        mle=MaximumLikelihood(restarts=20, start=start),
        variational=Variational(
            learning_rate=0.1,
            draws=50,
            start_scale=0.0,
            start_ratio=0.5,
            kl_weight=50.0,
            average_kl=True,
        ),
        eig=InformationGain(draws=1500),
        alternation=Alternation(stop="repeat", gain_weight=500.0, step_draws=1500, draws=1500),
        random_prior_scale=1.0,
        learnt_prior_scale=100.0,
        laplace_prior_scale=0.1,
        fixed_opening=True,
    )


def methods(recipe: Recipe | None = None) -> dict[str, Method]:
    """Every built-in method: `auto`, `lookahead`, their baselines, a study's rules, the paper's 13.

    Args:
        recipe: The values that they run with. By default `Recipe()`.

    Returns:
        The methods by name.

    >>> list(iidlp.methods())[:5]
    ['auto', 'auto-one-for-all', 'Random-per-person', 'adaptive', 'population']
    """
    recipe = recipe or Recipe()
    recommended = recommended_methods(Automatic(recipe.bayes), recipe.epig)
    looking = lookahead_methods(recommended["auto"], recommended["Random-per-person"])
    return recommended | looking | paper_methods(recipe)


def paper_methods(recipe: Recipe) -> dict[str, Method]:
    """The 13 methods of Table 1, in its order."""
    eig, opening = recipe.eig, 0 if recipe.fixed_opening else None
    random = recipe.variational.replace(prior=RandomPrior(recipe.random_prior_scale))
    learnt = recipe.variational.replace(prior=LearntPrior(recipe.mle, recipe.learnt_prior_scale))
    laplace = recipe.laplace.replace(prior=LearntPrior(recipe.mle, recipe.laplace_prior_scale))
    return {
        "ID": Method(random, eig),
        "ID-LP": Method(learnt, eig, Rank(1.0), opening),
        "I-ID-LP": Method(learnt, eig, recipe.alternation, opening),
        "ID-LP-minEIG": Method(learnt, eig, Rank(0.0), opening),
        "ID-LP-medEIG": Method(learnt, eig, Rank(0.5), opening),
        "PreEntropy": Method(recipe.mle, PredictiveEntropy(), opening=opening),
        "MinMaxPro": Method(recipe.mle, LeastConfidence(), opening=opening),
        "LaplaceInfer": Method(laplace, eig, opening=opening),
        "Random": Method(None, criteria.random_scores, opening=opening),
        "MaxMean": Method(None, AttributeSum((1.0, 0.0)), opening=opening),
        "MaxVar": Method(None, AttributeSum((0.0, 1.0)), opening=opening),
        "MaxMean+Var": Method(None, AttributeSum((1.0, 1.0)), opening=opening),
        "MaxMean-Var": Method(None, AttributeSum((1.0, -1.0)), opening=opening),
    }


def method_name(name: str) -> str:
    """The spelling of a built-in method's name, given in any letter case."""
    names = {known.casefold(): known for known in methods()}
    if name.casefold() not in names:
        raise ValueError(f"unknown method {name!r}: choose from {', '.join(names.values())}")
    return names[name.casefold()]


def get_method(name: str, recipe: Recipe | None = None) -> Method:
    """A built-in method.

    Args:
        name: One of the names of `methods`, in any letter case.
        recipe: The values that it runs with. By default `Recipe()`.

    Returns:
        The method. `.replace(...)` gives one with other parts.

    >>> type(iidlp.get_method("auto").criterion).__name__
    'PredictiveGain'
    """
    return methods(recipe)[method_name(name)]
