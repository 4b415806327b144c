"""Sequential Bayesian experimental design for contextual choice models, in JAX."""

from iidlp.base.status import Status, StatusError, raise_for_status
from iidlp.base.version import VERSION
from iidlp.design.alternation import Alternation
from iidlp.design.base import Criterion, Decision, Policy, Selection
from iidlp.design.choosing import Diagnostics
from iidlp.design.complementary import Complementary
from iidlp.design.criteria import InformationGain, OwnInformation, PredictiveGain
from iidlp.design.loop import State, init, observe, propose, refit
from iidlp.design.method import Method
from iidlp.design.optimisation import Space, optimise_design, portfolio_space
from iidlp.design.period import Belief, Period
from iidlp.design.questions import Questions
from iidlp.design.recipes import Recipe, get_method, methods, published_recipe
from iidlp.design.scoring import ScoreAndSelect
from iidlp.design.search import Search
from iidlp.design.selection import Rank, best_per_person
from iidlp.design.stopping import Stopping
from iidlp.inference.bayes import Bayes
from iidlp.inference.fitting import Feature, Fit, FitInfo, SamplingWarning, fit
from iidlp.inference.laplace import Laplace
from iidlp.inference.maximum_likelihood import MaximumLikelihood
from iidlp.inference.newton import Newton
from iidlp.inference.people import draw_people
from iidlp.inference.posteriors import Gaussian, Individuals, MeanField, Point, Samples
from iidlp.inference.predictive import credible_intervals, draw_hidden, predict
from iidlp.inference.priors import FixedPrior, LearntPrior, RandomPrior
from iidlp.inference.surfaces import Pilot
from iidlp.inference.variational import Variational, evidence_bound
from iidlp.information.bound import lower_bound
from iidlp.information.enumerated import per_person_eig, summed_eig, summed_gain
from iidlp.information.estimate import Bounds, Estimate, PerPerson
from iidlp.information.gain import joint_gain
from iidlp.information.nested import nested_eig, shared_nested_eig
from iidlp.information.numpyro_models import numpyro_eig
from iidlp.information.predictive_gain import epig
from iidlp.models.behaviour import Behaviour, behaviour, negative, positive, real, unit_interval
from iidlp.models.choice import Menu, logit_choice, mean_variance, with_outside_option
from iidlp.models.discounting import exponential_discounting, hyperbolic_discounting
from iidlp.models.history import History, empty_history, make_history
from iidlp.models.lapse import with_lapse
from iidlp.models.likelihood import log_likelihood
from iidlp.models.logit import multinomial_logit, posted_price
from iidlp.models.lotteries import power_utility, prospect_theory
from iidlp.models.model import Model
from iidlp.models.network import MLP
from iidlp.models.structure import Structure
from iidlp.simulation.evaluation import (
    BayesEvaluator,
    Evaluator,
    LikelihoodEvaluator,
    Metrics,
    published_evaluator,
)
from iidlp.simulation.experiment import Experiment, run_experiment
from iidlp.simulation.policy import score_policy
from iidlp.simulation.settings import simulate_setting
from iidlp.simulation.streams import stream_world
from iidlp.simulation.world import World, simulate_world
from iidlp.sweep.loading import load_stream, load_weights

__version__ = VERSION

__all__ = [
    "MLP",
    "Alternation",
    "Bayes",
    "BayesEvaluator",
    "Behaviour",
    "Belief",
    "Bounds",
    "Complementary",
    "Criterion",
    "Decision",
    "Diagnostics",
    "Estimate",
    "Evaluator",
    "Experiment",
    "Feature",
    "Fit",
    "FitInfo",
    "FixedPrior",
    "Gaussian",
    "History",
    "Individuals",
    "InformationGain",
    "Laplace",
    "LearntPrior",
    "LikelihoodEvaluator",
    "MaximumLikelihood",
    "MeanField",
    "Menu",
    "Method",
    "Metrics",
    "Model",
    "Newton",
    "OwnInformation",
    "PerPerson",
    "Period",
    "Pilot",
    "Point",
    "Policy",
    "PredictiveGain",
    "Questions",
    "RandomPrior",
    "Rank",
    "Recipe",
    "Samples",
    "SamplingWarning",
    "ScoreAndSelect",
    "Search",
    "Selection",
    "Space",
    "State",
    "Status",
    "StatusError",
    "Stopping",
    "Structure",
    "Variational",
    "World",
    "behaviour",
    "best_per_person",
    "credible_intervals",
    "draw_hidden",
    "draw_people",
    "empty_history",
    "epig",
    "evidence_bound",
    "exponential_discounting",
    "fit",
    "get_method",
    "hyperbolic_discounting",
    "init",
    "joint_gain",
    "load_stream",
    "load_weights",
    "log_likelihood",
    "logit_choice",
    "lower_bound",
    "make_history",
    "mean_variance",
    "methods",
    "multinomial_logit",
    "negative",
    "nested_eig",
    "numpyro_eig",
    "observe",
    "optimise_design",
    "per_person_eig",
    "portfolio_space",
    "positive",
    "posted_price",
    "power_utility",
    "predict",
    "propose",
    "prospect_theory",
    "published_evaluator",
    "published_recipe",
    "raise_for_status",
    "real",
    "refit",
    "run_experiment",
    "score_policy",
    "shared_nested_eig",
    "simulate_setting",
    "simulate_world",
    "stream_world",
    "summed_eig",
    "summed_gain",
    "unit_interval",
    "with_lapse",
    "with_outside_option",
]
