import functools
import shutil

import pytest

from iidlp.study import Study
from tests.study import serving

_STUDIES = {
    "conjoint": (serving.CONJOINT, None),
    "discounting": (serving.DISCOUNTING, serving.DELAYS),
    "lottery": (serving.LOTTERY, serving.GAMBLES),
    "bids": (serving.BIDS, serving.BID_SETS),
}


@pytest.fixture(scope="session")
def _made(tmp_path_factory):
    @functools.cache
    def made(kind):
        spec, questions = _STUDIES[kind]
        path = tmp_path_factory.mktemp(kind) / "study.db"
        return Study.create(path, spec=spec, questions=questions).path

    return made


@pytest.fixture
def new_study(_made, tmp_path):
    """Gives the file of a study of some kind, which nobody has answered."""
    return lambda kind="conjoint": shutil.copy(_made(kind), tmp_path)
