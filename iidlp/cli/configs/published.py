"""The recipe and the evaluator of the authors' code, over the whole of Table 1."""

from ml_collections import ConfigDict

from iidlp.cli.configs import default
from iidlp.paper.recipes import paper_methods, published_recipe
from iidlp.paper.settings import SETTINGS


def get_config() -> ConfigDict:
    """The default configuration with the authors' values."""
    config = default.get_config()
    config.methods = tuple(paper_methods(published_recipe()))
    config.settings = tuple(SETTINGS)
    config.seeds = 20
    config.periods = 15
    config.evaluator = "published"
    config.constrained = False
    config.start = "published"
    config.mle.restarts = 20
    config.variational.update(learning_rate=0.1, draws=50, start_scale=0.0, start_ratio=0.5)
    config.variational.update(kl_weight=50.0, average_kl=True)
    config.eig.draws = 1500
    config.alternation.update(stop="repeat", gain_weight=500.0, step_draws=1500, draws=1500)
    config.random_prior_scale = 1.0
    config.learnt_prior_scale = 100.0
    config.laplace_prior_scale = 0.1
    config.fixed_opening = True
    return config
