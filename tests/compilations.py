import contextlib

import jax


@contextlib.contextmanager
def counting_compilations():
    """Yields a list of the names of the programs that are compiled, or read from a disk cache."""
    names = []

    def listen(event, duration, fun_name="", **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
