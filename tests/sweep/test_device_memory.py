"""A batch that is too large for an accelerator is cut down, and loses no run."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from iidlp.base import blocks
from iidlp.cli import configuration
from iidlp.simulation import experiment
from iidlp.sweep.plan import Plan
from iidlp.sweep.run import batch, devices, memory, saved_runs, schedule

FIELDS = {"methods": "MaxVar", "seeds": "6", "periods": "1", "evaluator": "none"}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs six seeds as one batch, and gives the failures and the size of each batch tried."""
    plan, sizes = Plan(*configuration.resolve("default", FIELDS, [])), []

    def counted(groups, size, workdir):
        sizes.append(size)
        return batch.run_batch(groups, size, workdir)

    def run():
        batches = schedule.cut(plan, devices.Placement(batch=6))
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            failures = schedule.run_all(plan, batches, tmp_path, pool)
        assert len(saved_runs.load_all(tmp_path)) == (0 if failures else 6)
        return failures, sizes

    monkeypatch.setattr(schedule, "run_batch", counted)
    return run


def test_a_batch_is_sized_by_what_its_program_needs(sweep, monkeypatch):
    monkeypatch.setattr(memory, "on_device", lambda: 5 * 2**30)
    monkeypatch.setattr(devices, "bytes_of", lambda program: 2**30 * runs_in(program))
    assert sweep() == ([], [6, 3, 3])


def runs_in(program):
    return jax.tree.leaves(program.in_avals)[0].shape[0]


def test_a_batch_that_runs_out_of_memory_is_halved(sweep, monkeypatch):
    collect = batch._collect

    def short_of_memory(lanes, *rest):
        if len(lanes.key) > 3:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return collect(lanes, *rest)

    monkeypatch.setattr(batch, "_collect", short_of_memory)
    assert sweep() == ([], [6, 3, 3])


def test_a_run_that_fits_no_device_says_so(sweep, monkeypatch):
    monkeypatch.setattr(memory, "on_device", lambda: 10)
    (failure,), sizes = sweep()
    assert sizes == [6, *[1] * 6]
    assert "6 of 6 runs failed" in failure
    assert "GiB of a device's" in failure


def test_a_program_that_cannot_be_traced_is_tried_once(sweep, monkeypatch):
    monkeypatch.setattr(experiment, "start", lambda *_, questions: 1 / 0)
    (failure,), sizes = sweep()
    assert (sizes, "ZeroDivisionError" in failure) == ([6], True)


def test_a_batch_shares_one_block_of_memory(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(blocks, "ACCELERATOR_MEMORY", 2**22)

    @jax.jit
    def sort_each(rows):
        def one(row):
            return jnp.sort((row[:, None] * row).ravel())[7]

        return blocks.map_blocks(one, rows, 4 * 64**2, None)

    def needed(runs):
        return devices.bytes_of(devices.compiled(sort_each, np.ones((runs, 256, 64), "f")))

    assert 2**22 <= needed(1) < needed(16) < 2 * needed(1)
