"""The recipe and the evaluator of the authors' code, over the whole of Table 1."""

from ml_collections import ConfigDict

from iidlp.cli.configs import default
from iidlp.design.recipes import paper_methods, published_recipe
from iidlp.simulation.settings import SETTINGS
from iidlp.sweep.fields import recipe_fields


def get_config() -> ConfigDict:
    """The default configuration with the authors' values."""
    config = default.get_config()
    config.methods = tuple(paper_methods(published_recipe()))
    config.settings = tuple(SETTINGS)
    config.seeds = 20
    config.evaluator = "published"
    config.constrained = False
    config.start = "published"
    config.update(recipe_fields(published_recipe()))
    return config
