"""The paper's equations with λ > 0, on simulated worlds, small enough for a first run."""

from ml_collections import ConfigDict

from iidlp.design.recipes import Recipe
from iidlp.sweep.fields import recipe_fields, world_fields


def get_config() -> ConfigDict:
    """Every field, at its default."""
    config = ConfigDict()
    config.methods = ("auto", "I-ID-LP", "Random")
    config.settings = ("A",)
    config.seeds = 3
    config.first_seed = 0
    config.periods = 15
    config.questions = 1
    config.data = ""
    config.evaluator = "bayes"
    config.first_scored = 1
    config.contrastive = 0
    config.optimise = False
    config.min_gain = 0.0
    config.budget = 0
    config.baseline = ""
    config.behaviour = "mean_variance"
    config.constrained = True
    config.network = "mlp"
    config.width = 16
    config.depth = 2
    config.start = "random"
    config.world = world_fields()
    config.update(recipe_fields(Recipe()))
    return config.lock()
