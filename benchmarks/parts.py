"""The parts of `python -m benchmarks`. Each yields the rows of one table."""

import dataclasses
import functools
import importlib.util
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import problem
from benchmarks.measure import ROOT, Measured, disagreement, measure, on_cores, whole_process
from benchmarks.problem import DRAWS, PEOPLE
from iidlp.sweep import results

Rows = Iterator[dict[str, object]]

_NETWORK_FLOPS = 2 * PEOPLE * (problem.WEIGHTS - 2 * problem.WIDTH - 2)
_MODULES = {"pytorch": "torch", "pyro_peer": "pyro"}
_NAMES = {"pytorch": "PyTorch", "pyro_peer": "Pyro", "numpyro_peer": "NumPyro"}


@dataclasses.dataclass(frozen=True)
class Options:
    """What the parts are told."""

    yardstick: Path
    data: Path
    seeds: int
    yardstick_seeds: int = 0  # 0 for as many
    torch: bool = True

    def has(self, peer: str) -> bool:
        """Whether a peer is at hand. If not, says so."""
        if peer in _MODULES and not self.torch:
            return False
        present = (
            self.yardstick.is_file()
            if peer == "yardstick"
            else importlib.util.find_spec(_MODULES.get(peer, "numpyro"))
        )
        if not present:
            print(f"{_NAMES.get(peer, peer)} is absent, and left out.", file=sys.stderr)
        return bool(present)


def kernels(options: Options) -> Rows:
    """Each estimator and a variational step, beside the peers and the machine's floor."""
    for count in (10, 1000):
        answers = count * DRAWS * PEOPLE
        floor, peers = _floor(DRAWS, exp=answers, log=answers), ("yardstick", "pytorch")
        yield from _compare(
            options, f"Summed EIG, {count:,} designs", "summed", floor, peers, designs=count
        )
    table = 10 * DRAWS * DRAWS
    floor = _floor(2 * DRAWS, flop=2 * table * PEOPLE, exp=table)
    yield from _compare(
        options, "Joint EIG, shared draws", "shared", floor, ("pytorch", "pyro_peer"), designs=10
    )
    floor = _floor(DRAWS * (DRAWS + 1), exp=table * PEOPLE, log=table * PEOPLE)
    yield from _compare(options, "Joint EIG, fresh draws", "fresh", floor, ("pytorch",), designs=10)
    passes = problem.STEPS * problem.PARTICLES
    floor = _floor(0, flop=2.5 * passes * _NETWORK_FLOPS, exp=passes * PEOPLE, log=passes * PEOPLE)
    yield from _compare(
        options, f"{problem.STEPS} variational steps", "variational", floor, ("numpyro_peer",)
    )


def loops(options: Options) -> Rows:
    """The published recipe on stream A, in seconds per seed of a sweep on all cores."""
    if not (options.data / "A.npz").is_file():
        print("The published streams are absent, so the loops are left out.", file=sys.stderr)
        return
    data, seeds, theirs = str(options.data), options.seeds, options.yardstick_seeds or options.seeds
    for method in ("ID-LP", "I-ID-LP"):
        work, fields = f"Published {method}, per seed", {"methods": method, "settings": "A"}
        ours = measure("sweeps.sweep", config="published", seeds=seeds, data=data, **fields)
        ours = dataclasses.replace(ours, steady=ours.steady / seeds)
        yield _row(work, "iidlp", ours) | {"NLL": ours.values[0].item()}
        if options.has("yardstick"):
            script = str(options.yardstick)
            peer = measure("yardstick.sweep", script=script, data=data, method=method, seeds=theirs)
            peer = dataclasses.replace(peer, steady=peer.steady / theirs)
            yield (
                _row(work, "yardstick", peer)
                | _against(ours, peer)
                | {"NLL": peer.values[0].item()}
            )


def process(options: Options) -> Rows:
    """Six seeds of the published I-ID-LP on stream A, as a whole process on one core."""
    if not (options.data / "A.npz").is_file():
        print("The published streams are absent, so the process is left out.", file=sys.stderr)
        return
    fields = {"data": options.data.absolute(), "methods": "I-ID-LP", "settings": "A", "seeds": 6}
    ours = ["-m", "iidlp", "run", "--config=published", "--workdir=."]
    ours += [f"--config.{name}={value}" for name, value in fields.items()]
    theirs = [str(options.yardstick.absolute()), "loop", "A", "I-ID-LP", "--seeds=6"]
    with on_cores(1), tempfile.TemporaryDirectory() as name:
        seconds, _ = whole_process(ROOT, folder := Path(name), ours)
        final = results.last_period(results.read_results(folder))["nll"]
        yield {"side": "iidlp", "seconds": seconds, "NLL": final.mean()}
        if options.has("yardstick"):
            peer, printed = whole_process(ROOT, folder, theirs)
            row = {"side": "yardstick", "seconds": peer, "NLL": json.loads(printed)["nll"]}
            yield row | {"ratio": peer / seconds}


def placement(options: Options) -> Rows:
    """Ways to spread one sweep of ID-LP over two cores, in seconds per seed."""
    sweep = functools.partial(
        measure,
        "sweeps.sweep",
        config="default",
        methods="ID-LP",
        evaluator="mle",
        seeds=options.seeds,
    )
    one = sweep(cores=1)
    yield _row("ID-LP sweep", "one core", one, options.seeds)
    for name, how in {
        "two cores, a queue": {},
        "two cores, sharded": {"environment": {"JAX_NUM_CPU_DEVICES": "2"}},
        "two cores, batches of 5": {"batch": 5},
    }.items():
        two = sweep(cores=2, **how)
        yield _row("ID-LP sweep", name, two, options.seeds) | {"ratio": one.steady / two.steady}


def scale(options: Options) -> Rows:
    """Large problems beside smaller ones, with the time for each unit of work."""
    for count in (10_000, 100_000):
        yield _per_unit(
            f"{count:,} designs", count * DRAWS * PEOPLE, measure("ours.summed", designs=count)
        )
    for count in (1000, 10_000):
        yield _per_unit(
            f"{count:,} people",
            10 * DRAWS * count,
            measure("ours.summed", designs=10, people=count),
        )
    for count in (3000, 10_000):
        yield _per_unit(
            f"I = J = {count:,}", 10 * count**2, measure("ours.shared", designs=10, draws=count)
        )


def accuracy(options: Options) -> Rows:
    """Error against time, for ten designs and ten people, whose joint EIG can be enumerated."""
    size = {"designs": 10, "people": 10}
    joint = measure("ours.enumerated", draws=100_000, **size).values.mean(0)
    summed = measure("ours.summed", draws=400_000, **size).values.mean(0)
    for name, (side, truth, how) in {
        "summed_eig": ("summed", summed, {}),
        "shared_nested_eig, lower": ("shared", joint, {"bound": "lower"}),
        "shared_nested_eig, upper": ("shared", joint, {}),
        "nested_eig": ("fresh", joint, {}),
    }.items():
        for draws in (50, 400) if side == "fresh" else (50, 400, 3200):
            found = measure(f"ours.{side}", draws=draws, **size, **how)
            error = np.sqrt(np.mean((found.values - truth) ** 2))
            yield {
                "estimator": name,
                "draws": draws,
                "steady": found.steady,
                "error": error,
                "of": truth.mean(),
            }


def _compare(
    options: Options, work: str, kernel: str, floor: float, peers: tuple[str, ...], **size: int
) -> Rows:
    ours = measure(f"ours.{kernel}", **size)
    yield _row(work, "iidlp", ours) | {"floor": floor} | _error(ours, ours)
    for name in filter(options.has, peers):
        more = {"script": str(options.yardstick)} if name == "yardstick" else {}
        peer = measure(f"{name}.{kernel}", **size, **more)
        yield _row(work, _NAMES.get(name, name), peer) | _against(ours, peer) | _error(ours, peer)


def _row(work: str, side: str, found: Measured, count: int = 1) -> dict[str, object]:
    return {
        "work": work,
        "side": side,
        "compile": found.compile,
        "steady": found.steady / count,
        "peak GB": found.peak,
    }


def _against(ours: Measured, peer: Measured) -> dict[str, float]:
    return {"ratio": peer.steady / ours.steady, "disagreement": disagreement(ours, peer)}


def _error(ours: Measured, side: Measured) -> dict[str, float]:
    """The root-mean-square distance of one call from the mean of many of ours."""
    if len(ours.values) <= 5:
        return {}
    return {"error": float(np.sqrt(np.mean((side.values - ours.values.mean(0)) ** 2)))}


def _per_unit(work: str, units: int, found: Measured) -> dict[str, object]:
    return _row(work, "iidlp", found) | {"ns per unit": 1e9 * found.steady / units}


def _floor(networks: int, **counts: float) -> float:
    """The seconds for drawing and running `networks`, and for further operations."""
    counts = counts | {"normal": networks * problem.WEIGHTS}
    counts["flop"] = counts.get("flop", 0) + networks * _NETWORK_FLOPS
    return sum(count * _seconds_per(kind) for kind, count in counts.items())


@functools.cache
def _seconds_per(kind: str) -> float:
    found = measure("floors.rate", kind=kind)
    return found.steady / found.values[0].item()
