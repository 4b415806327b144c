from .base.status import Status, StatusError, raise_for_status
from .design.base import Criterion, Decision, Policy, Selection
from .design.criteria import InformationGain, OwnInformation, PredictiveGain
from .design.greedy import ScoreAndSelect
from .design.lookahead.even import EvenSpending
from .design.lookahead.offers import portfolio_offer, price_posting
from .design.lookahead.policy import Lookahead
from .design.lookahead.value import DecisionValue
from .design.loop import State, init, observe, propose, refit
from .design.method import Method
from .design.outlook import Outlook
from .design.period import Belief, Period
from .design.problem import DecisionProblem
from .design.proposal import Diagnostics
from .design.questions import Questions
from .design.search.candidates import Search
from .design.search.gradient import optimise_design
from .design.search.space import Space, portfolio_space
from .design.selection.complementary import Complementary
from .design.selection.rank import Rank, best_per_person
from .design.stopping import Stopping
from .design.trained.policy import TrainedPolicy
from .host.policy_file import load_policy, save_policy
from .inference.automatic import Automatic
from .inference.base import Feature, Fit, FitInfo, Learner, Sampling, Tempering
from .inference.diagnostics import convergence
from .inference.fitting import SamplingWarning, fit
from .inference.mcmc.bayes import Bayes
from .inference.newton.likelihood import Likelihood, Limit
from .inference.newton.newton import Newton
from .inference.people import draw_people
from .inference.posteriors import Individuals, ParameterDraws, Posterior, prior_of
from .inference.predictive import credible_intervals, draw_hidden, predict
from .inference.smc.smc import SMC
from .inference.target import Target
from .inference.weight_space.distributions import Gaussian, MeanField, Point, Samples
from .inference.weight_space.laplace import Laplace
from .inference.weight_space.maximum_likelihood import MaximumLikelihood
from .inference.weight_space.priors import FixedPrior, LearntPrior, RandomPrior
from .inference.weight_space.variational import Variational, evidence_bound
from .information.bounds.both_sides import eig_bounds
from .information.bounds.marginal import marginal_eig
from .information.bounds.posterior import posterior_eig
from .information.enumerated import per_person_eig, summed_eig, summed_gain
from .information.estimate import Bounds, Estimate, PerPerson
from .information.gain import joint_gain
from .information.nested import nested_eig, shared_nested_eig
from .information.numpyro_models import numpyro_eig
from .information.predictive_gain import epig
from .models.behaviour import Band, Behaviour, behaviour
from .models.behaviours.choice import Menu, logit_choice, mean_variance, with_outside_option
from .models.behaviours.discounting import exponential_discounting, hyperbolic_discounting
from .models.behaviours.lapse import with_lapse
from .models.behaviours.logit import multinomial_logit, wtp_logit
from .models.behaviours.lotteries import power_utility, prospect_theory
from .models.behaviours.prices import follow_up_bids, posted_price
from .models.constraints import (
    Between,
    Constraint,
    negative,
    positive,
    real,
    simplex,
    unit_interval,
)
from .models.history import History, empty_history, make_history
from .models.parameters import Parameter
from .paper.alternation import Alternation
from .paper.bound import lower_bound
from .paper.evaluator import LikelihoodEvaluator, published_evaluator
from .paper.recipes import Recipe, get_method, methods, published_recipe
from .paper.settings import simulate_setting
from .population.base import Population, PopulationDraw
from .population.effects.covariance import RandomEffects
from .population.explicit import Explicit
from .population.hierarchical import Hierarchical
from .population.model import Model, log_likelihood
from .population.networks.mlp import MLP
from .population.networks.structure import Structure
from .population.pilot import Pilot
from .population.regression.base import Levels
from .population.regression.index_network import IndexNetwork
from .population.regression.rescaled import Tensors
from .population.regression.structured import Slopes
from .simulation.checkpoint import Checkpoint
from .simulation.evaluation import BayesEvaluator, Evaluator, Metrics
from .simulation.experiment import Experiment, run_experiment
from .simulation.policy_bounds import PolicyScore, score_policy
from .simulation.streams import stream_world
from .simulation.tasks import Task, standard_task
from .simulation.training.train import PolicyTraining, Trained, optimise_fixed_design, train_policy
from .simulation.world import World, simulate_world
from .sweep.loading import load_stream, load_weights

__version__: str

__all__ = [
    "MLP",
    "SMC",
    "Alternation",
    "Automatic",
    "Band",
    "Bayes",
    "BayesEvaluator",
    "Behaviour",
    "Belief",
    "Between",
    "Bounds",
    "Checkpoint",
    "Complementary",
    "Constraint",
    "Criterion",
    "Decision",
    "DecisionProblem",
    "DecisionValue",
    "Diagnostics",
    "Estimate",
    "Evaluator",
    "EvenSpending",
    "Experiment",
    "Explicit",
    "Feature",
    "Fit",
    "FitInfo",
    "FixedPrior",
    "Gaussian",
    "Hierarchical",
    "History",
    "IndexNetwork",
    "Individuals",
    "InformationGain",
    "Laplace",
    "Learner",
    "LearntPrior",
    "Levels",
    "Likelihood",
    "LikelihoodEvaluator",
    "Limit",
    "Lookahead",
    "MaximumLikelihood",
    "MeanField",
    "Menu",
    "Method",
    "Metrics",
    "Model",
    "Newton",
    "Outlook",
    "OwnInformation",
    "Parameter",
    "ParameterDraws",
    "PerPerson",
    "Period",
    "Pilot",
    "Point",
    "Policy",
    "PolicyScore",
    "PolicyTraining",
    "Population",
    "PopulationDraw",
    "Posterior",
    "PredictiveGain",
    "Questions",
    "RandomEffects",
    "RandomPrior",
    "Rank",
    "Recipe",
    "Samples",
    "Sampling",
    "SamplingWarning",
    "ScoreAndSelect",
    "Search",
    "Selection",
    "Slopes",
    "Space",
    "State",
    "Status",
    "StatusError",
    "Stopping",
    "Structure",
    "Target",
    "Task",
    "Tempering",
    "Tensors",
    "Trained",
    "TrainedPolicy",
    "Variational",
    "World",
    "behaviour",
    "best_per_person",
    "convergence",
    "credible_intervals",
    "draw_hidden",
    "draw_people",
    "eig_bounds",
    "empty_history",
    "epig",
    "evidence_bound",
    "exponential_discounting",
    "fit",
    "follow_up_bids",
    "get_method",
    "hyperbolic_discounting",
    "init",
    "joint_gain",
    "load_policy",
    "load_stream",
    "load_weights",
    "log_likelihood",
    "logit_choice",
    "lower_bound",
    "make_history",
    "marginal_eig",
    "mean_variance",
    "methods",
    "multinomial_logit",
    "negative",
    "nested_eig",
    "numpyro_eig",
    "observe",
    "optimise_design",
    "optimise_fixed_design",
    "per_person_eig",
    "portfolio_offer",
    "portfolio_space",
    "positive",
    "posted_price",
    "posterior_eig",
    "power_utility",
    "predict",
    "price_posting",
    "prior_of",
    "propose",
    "prospect_theory",
    "published_evaluator",
    "published_recipe",
    "raise_for_status",
    "real",
    "refit",
    "run_experiment",
    "save_policy",
    "score_policy",
    "shared_nested_eig",
    "simplex",
    "simulate_setting",
    "simulate_world",
    "standard_task",
    "stream_world",
    "summed_eig",
    "summed_gain",
    "train_policy",
    "unit_interval",
    "with_lapse",
    "with_outside_option",
    "wtp_logit",
]
