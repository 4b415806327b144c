"""One sweep gives the same runs however it is placed: in batches, on devices and on hosts."""

import os
import signal
import socket
import subprocess
import sys
import time
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest

import iidlp
from iidlp.host import files
from iidlp.sweep.run.devices import Placement
from tests.helpers import KEY, SMALL_MODEL, small_world

FIELDS = "methods=Random", "seeds=5", "periods=2", "evaluator=scores:mean", "world.test_size=20"
PLUGIN = """
import os, time, jax, jax.numpy as jnp, iidlp
from iidlp.sweep.report import figures

figures.save = lambda figure, stem: None  # Each takes a second to render.

def mean(key, history, test):
    os.makedirs(f"pids/{os.getpid()}", exist_ok=True)
    jax.debug.callback(lambda: time.sleep(float(os.environ.get("DELAY", 0))))
    value = history.answer.mean(where=history.mask) + jax.random.uniform(key)
    return iidlp.Metrics.of(value, {}, test, jnp.int32(0))

def unlucky(key, periods):
    world = iidlp.simulate_setting(key, "A", periods=periods, test_size=20)
    return world.replace(contexts=world.contexts / (jax.random.uniform(key) < 0.6))
"""


def start(folder, *arguments, **environment):
    (folder / "scores.py").write_text(PLUGIN)
    fields = [f"--config.{field}" for field in FIELDS]
    command = [sys.executable, "-m", "iidlp", "run", "--workdir=out", *fields, *arguments]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        command, cwd=folder, env=os.environ | environment, process_group=0, **quiet
    )


def finish(folder, *processes, status=0):
    for process in processes:
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == status, errors
    return pd.read_csv(folder / "out/results.csv").drop(columns="seconds")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return finish(folder, start(folder, "--jobs=1"))


def test_batches_sharded_over_devices(plain, tmp_path):
    process = start(tmp_path, "--batch=2", JAX_NUM_CPU_DEVICES="2")
    pd.testing.assert_frame_equal(finish(tmp_path, process), plain, atol=1e-6)


def test_two_hosts_on_loopback(plain, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"
    hosts = [start(tmp_path, address, "--hosts=2", f"--host={host}") for host in (0, 1)]
    assert "2/2" in hosts[1].communicate(timeout=300)[1]  # its share of the five runs
    pd.testing.assert_frame_equal(finish(tmp_path, hosts[0]), plain)


def test_a_killed_sweep_resumes(plain, tmp_path):
    with start(tmp_path, "--jobs=1", DELAY="0.5") as process:
        while not (saved := list(tmp_path.glob("out/histories/A.*"))) and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert len(list(tmp_path.glob("out/histories/A.*"))) < 5
    written = saved[0].stat().st_mtime_ns
    pd.testing.assert_frame_equal(finish(tmp_path, start(tmp_path)), plain)
    assert saved[0].stat().st_mtime_ns == written


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the workers are threads")
def test_a_sweep_in_processes_survives_every_kind_of_end(plain, tmp_path, request):
    # Tests that run in the background inherit an ignored SIGINT, and would pass that on.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def interrupt(end):
        before = len(list(tmp_path.glob("out/histories/A.*")))
        process = start(tmp_path, "--jobs=2", "--config.seeds=24", DELAY="0.2")
        while len(list(tmp_path.glob("out/histories/A.*"))) == before and process.poll() is None:
            time.sleep(0.05)
        worker = max(tmp_path.glob("pids/*"), key=lambda path: path.stat().st_mtime_ns)
        assert int(worker.name) != process.pid
        end(process.pid, int(worker.name))
        errors = process.communicate(timeout=200)[1]  # Workers hold the pipe until they end.
        assert "Traceback" not in errors
        return process.returncode, errors

    assert interrupt(lambda launcher, _: os.kill(launcher, signal.SIGKILL))[0] == -signal.SIGKILL
    assert interrupt(lambda launcher, _: os.killpg(launcher, signal.SIGINT))[0] == 130
    status, errors = interrupt(lambda _, worker: os.kill(worker, signal.SIGKILL))
    assert (status, "threads go on" in errors) == (0, True)
    results = finish(tmp_path)
    assert results["seed"].nunique() == 24
    pd.testing.assert_frame_equal(results[: len(plain)], plain, atol=1e-6)


def test_a_failed_run_spares_the_rest_of_its_batch(tmp_path):
    process = start(tmp_path, "--batch=5", "--config.settings=scores:unlucky")
    keys = [jax.random.split(jax.random.key(seed))[0] for seed in range(5)]
    lucky = [seed for seed, key in enumerate(keys) if jax.random.uniform(key) < 0.6]
    assert 0 < len(lucky) < 5
    assert finish(tmp_path, process, status=1)["seed"].unique().tolist() == lucky


def test_batches_are_even_and_no_larger_than_asked():
    assert [Placement(batch=4).batch_size(runs) for runs in (1, 4, 5, 9, 100)] == [1, 4, 3, 3, 4]
    assert Placement(batch=100).batch_size(10) == 10


def test_an_accelerator_s_blocks_and_batches_give_the_cpu_s_numbers(monkeypatch):
    world = small_world()
    history = iidlp.run_experiment(KEY, SMALL_MODEL, iidlp.get_method("MaxVar"), world).history
    learner = iidlp.MaximumLikelihood(restarts=7, max_epochs=5)

    def train():
        return learner.train_all(KEY, SMALL_MODEL, history).parameters

    def score(weights):
        q = iidlp.MeanField.around(jax.tree.map(lambda leaf: leaf[6], weights), 0.3)
        draws = iidlp.draw_hidden(KEY, SMALL_MODEL, q, world.contexts[0], 9000)
        return iidlp.summed_eig(iidlp.mean_variance, draws, world.candidates[0]).value

    on_cpu = jax.jit(score)(jax.jit(train)())
    monkeypatch.setattr(jax, "default_backend", backend := mock.Mock(return_value="gpu"))
    # Under another option JAX traces every function anew, and keeps these traces from other tests.
    with jax.default_matmul_precision("float32"):
        weights = jax.jit(train)()
        asked_in_training = backend.call_count
        np.testing.assert_allclose(jax.jit(score)(weights), on_cpu, rtol=1e-3)
    assert 0 < asked_in_training < backend.call_count


def test_methods_that_draw_weights_shard_too(tmp_path_factory):
    def sweep(devices):
        folder = tmp_path_factory.mktemp("devices")
        fields = "--config.methods=ID", "--config.seeds=2", "--config.variational.max_epochs=3"
        results = finish(folder, start(folder, *fields, JAX_NUM_CPU_DEVICES=devices))
        runs = sorted(folder.glob("out/histories/*.npz"))
        return results, [files.read_arrays(run)["candidate"].tolist() for run in runs]

    (unsharded, picks), (sharded, sharded_picks) = sweep("1"), sweep("2")
    assert picks[0] != picks[1]  # Or else runs that changed places would pass.
    assert sharded_picks == picks
    pd.testing.assert_frame_equal(sharded, unsharded, atol=1e-6)
