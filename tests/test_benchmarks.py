"""The benchmarks' sides compute the same thing. Nothing is timed here."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import measure, problem
from benchmarks.sides import ours


def measured(values, errors=np.nan):
    return measure.Measured(0, 0, 0, np.array(values, float), np.array(errors))


def test_disagreement_is_in_standard_errors():
    assert measure.disagreement(
        measured([[1.0]], [0.3]), measured([[2.0]], [0.4])
    ) == pytest.approx(2)


def test_our_side_and_pytorch_s_score_the_same_problem():
    pytest.importorskip("torch", reason="needs the peers extra")
    from benchmarks.sides import pytorch

    value, error = ours.summed(3)(0)
    assert (abs(pytorch.summed(3)(0) - value) < 5 * error).all()
    assert (error < 0.05 * value).all()
    assert problem.WEIGHTS == 578


def test_the_gpu_benchmark_refuses_a_cpu(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", f"--workdir={tmp_path}"]
    root, environment = Path(__file__).parent.parent, os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "JAX finds no GPU" in done.stderr
