"""`auto` against random designs on the field's standard tasks."""

from ml_collections import ConfigDict

from iidlp.cli.configs import default
from iidlp.simulation.tasks import STANDARD


def get_config() -> ConfigDict:
    """The default configuration with the tasks as its settings. Each seed is one participant."""
    config = default.get_config()
    config.methods = ("auto", "Random")
    config.settings = tuple(STANDARD)
    config.seeds = 20
    return config
