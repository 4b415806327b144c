"""The process that refits for `iidlp study serve`. It takes the study, then trusted modules."""

import os
import signal
import sys

from iidlp.cli import runtime

_NICENESS = 12  # It then gets a fifteenth of a core that the server wants too.

if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(_NICENESS)  # before JAX starts its threads, which keep what they start with
    if hasattr(os, "sched_setaffinity") and len(cores := sorted(os.sched_getaffinity(0))) > 1:
        os.sched_setaffinity(0, cores[1:])  # The server then always finds one free.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server ends it.
    runtime.configure()
    from iidlp.study.serve import refits

    refits.work(sys.argv[1], sys.argv[2:])
