"""The paper's equations with λ > 0, on simulated worlds, small enough for a first run."""

import dataclasses

from ml_collections import ConfigDict

from iidlp.sweep.config import Config


def get_config() -> ConfigDict:
    """Every field, at its default."""
    return ConfigDict(dataclasses.asdict(Config())).lock()
