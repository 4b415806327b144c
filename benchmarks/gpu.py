"""Times iidlp on a GPU beside its peers on the same GPU, and checks it against the CPU.

python -m benchmarks.gpu [--parts=kernels,sweeps,agreement] [--seeds=1000] [--workdir=DIR]
"""

import sys
from pathlib import Path

import joblib
import numpy as np
from absl import app, flags

from benchmarks import parts, problem, report
from benchmarks.measure import (
    Job,
    Measured,
    disagreement,
    in_own_process,
    measure,
    measure_together,
)

_SEEDS = flags.DEFINE_integer("seeds", 1000, "In each sweep.", lower_bound=2)
_WORKDIR = flags.DEFINE_string("workdir", "runs/gpu", "Where to write the tables.")

_SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Several processes hold the GPU at once.
_CPU = {"JAX_PLATFORMS": "cpu"}
_KERNELS = {
    "Summed EIG, 10 designs": ("summed", {"designs": 10}),
    "Summed EIG, 1,000 designs": ("summed", {"designs": 1000}),
    "Joint EIG, shared draws": ("shared", {"designs": 10}),
    "Joint EIG, fresh draws": ("fresh", {"designs": 10}),
    f"{problem.STEPS} variational steps": ("variational", {}),
}
_FURTHER_PEERS = {
    "shared": ("Pyro", "pyro_peer", {"device": "cuda"}),
    "variational": ("NumPyro", "numpyro_peer", {}),
}
_MOST_DISAGREEMENT = 5.0  # standard errors, for the worst of up to 1,000 designs
# Rounding changes a sampler's path and a training's last epoch, so learners agree only so far.
_TOLERANCES = {"learner": 0.03, "criterion": 0.02}


def kernels() -> parts.Rows:
    """Each estimator and a variational fit, beside the peers."""
    jobs = {}
    for work, (kernel, size) in _KERNELS.items():
        sides = [("iidlp", "ours", {}), ("PyTorch", "pytorch_gpu", {})]
        sides += [_FURTHER_PEERS[kernel]] if kernel in _FURTHER_PEERS else []
        for name, module, more in sides:
            jobs[work, name] = Job(f"{module}.{kernel}", size | more, _SHARING)
    found = _measure(jobs)
    for (work, name), side in found.items():
        row, ours = {"work": work, "side": name} | _costs(side), found[work, "iidlp"]
        if side is not ours and isinstance(side, Measured) and isinstance(ours, Measured):
            row |= {"ratio": side.steady / ours.steady, "disagreement": disagreement(ours, side)}
            row["passed"] = row["disagreement"] < _MOST_DISAGREEMENT
        yield row


def sweeps() -> parts.Rows:
    """A whole `iidlp run` in setting A with nothing cached, scored by `mle` after each period."""
    for method in ("ID-LP", "auto"):
        found = measure("sweeps.command", methods=method, evaluator="mle", seeds=_SEEDS.value)
        loop, nll, error = found.values[0]
        row = {"method": method, "seeds": _SEEDS.value, "whole command": found.steady}
        yield row | {"design loop": loop, "GPU GB": found.device_peak, "NLL": nll, "error": error}


def agreement() -> parts.Rows:
    """Every learner and criterion gives what it does on the CPU, and the same when repeated."""
    from benchmarks.sides import every_part

    cases = [("learner", name) for name in every_part.LEARNERS]
    cases += [("criterion", name) for name in every_part.CRITERIA]
    found = _measure(
        {
            (name, device): Job(f"every_part.{kind}", {"name": name}, environment, calls=1)
            for kind, name in cases
            for device, environment in {"CPU": _CPU, "GPU": _SHARING}.items()
        }
    )
    for kind, name in cases:
        cpu, gpu = found[name, "CPU"], found[name, "GPU"]
        row = {kind: name} | _costs(gpu if isinstance(cpu, Measured) else cpu)
        if isinstance(cpu, Measured) and isinstance(gpu, Measured):
            *differences, _ = cpu.values[0] - gpu.values[0]
            difference, exact = np.sqrt(np.mean(np.square(differences))), not gpu.values[0, -1]
            row |= {"on the CPU": cpu.steady, "difference": difference, "repeats": exact}
            row["passed"] = bool(difference < _TOLERANCES[kind] and exact)
        yield {"part": row.pop(kind)} | row


_TABLES = {part.__name__: part for part in (kernels, sweeps, agreement)}
_PARTS = flags.DEFINE_list("parts", list(_TABLES), "Which tables to make.")
flags.register_validator(
    "parts", lambda names: names and set(names) <= set(_TABLES), f"Choose from {list(_TABLES)}."
)


def _measure(jobs: dict[tuple[str, str], Job]) -> dict[tuple[str, str], Measured | BaseException]:
    """As many at a time as there are cores, in equal groups."""
    groups = np.array_split(range(len(jobs)), -(-len(jobs) // (joblib.cpu_count() + 1)))
    listed = list(jobs.values())
    found = [one for group in groups for one in measure_together([listed[n] for n in group])]
    return dict(zip(jobs, found, strict=True))


def _costs(found: Measured | BaseException) -> dict[str, object]:
    if not isinstance(found, Measured):
        return {"passed": False, "failure": repr(found)[:300]}
    return {"compile": found.compile, "steady": found.steady, "GPU GB": found.device_peak}


def _device() -> dict[str, object] | None:
    import jax

    if (device := jax.local_devices()[0]).platform == "cpu":
        return None
    return {"device": device.device_kind, "GPU GB": device.memory_stats()["bytes_limit"] // 10**9}


def main(argv: list[str]) -> int:
    """Saves after every row, and fails if there is no GPU or any check does."""
    if (about := in_own_process(_device)) is None:
        sys.exit("JAX finds no GPU: install the cuda extra, or time a CPU with `benchmarks` alone")
    tables: report.Tables = {}
    for name in _PARTS.value:
        for row in _TABLES[name]():
            tables.setdefault(name, []).append(row)
            text = report.write(tables, Path(_WORKDIR.value), about)
    print(text)
    return int(not all(row.get("passed", True) for rows in tables.values() for row in rows))


if __name__ == "__main__":
    app.run(main)
