"""When one of two hosts on loopback ends early, neither hangs."""

import os
import signal
import socket
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends signals")

# The real command, whose share of the sweep is to do what its first argument says.
HOST = """
import signal, sys, time, jax
from iidlp.cli import hosts, main
from iidlp.sweep.run import sweep

def wait():
    print("ready", flush=True)
    shutdown()

def run_sweep(*_):
    if sys.argv[1] == "finishes":
        return []
    print("ready", flush=True)
    if sys.argv[1] == "fails":
        raise OSError("the disk is full")
    for _ in range(6000):  # Python misses a signal that comes just before a sleep until it ends.
        time.sleep(0.1)

signal.signal(signal.SIGINT, signal.default_int_handler)
shutdown, jax.distributed.shutdown = jax.distributed.shutdown, wait
hosts._HEARTBEAT_TIMEOUT, sweep.run_sweep = 6, run_sweep
sys.exit(main.main(["run", "--hosts=2", *sys.argv[2:]]))
"""


@pytest.mark.parametrize(
    ("roles", "ending", "status", "message"),
    [
        (("finishes", "works"), 1, 130, "iidlp: interrupted"),
        (("works", "fails"), 1, 1, "iidlp: the disk is full"),
        (("fails", "finishes"), 0, 1, "iidlp: the disk is full"),
        (("works", "finishes"), 1, -signal.SIGINT, ""),
    ],
)
def test_a_host_that_ends_early_stops_the_other(roles, ending, status, message, tmp_path, request):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        flags = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--workdir={tmp_path}"
    hosts = []
    for number, role in enumerate(roles):
        command = [sys.executable, "-c", HOST, role, f"--host={number}", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        hosts.append(subprocess.Popen(command, **pipes))
        request.addfinalizer(hosts[-1].kill)
    if roles[ending] != "fails":
        assert [host.stdout.readline() for host in hosts] == ["ready\n"] * 2
        hosts[ending].send_signal(signal.SIGINT)
    errors = hosts[ending].communicate(timeout=120)[1]
    assert hosts[ending].returncode == status, errors
    assert message in errors
    hosts[1 - ending].communicate(timeout=120)
    assert hosts[1 - ending].returncode != 0
