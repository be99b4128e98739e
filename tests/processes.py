"""Runs code in another process, for what would crash, hang or change the test's own."""

import functools
import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest

# Only ever reached by a hang.
PATIENCE = 120
# filelock, which Ray imports, refuses a fork while another thread forks.
_forking = threading.Lock()


def run_python(code, **environment):
    """What it prints. The code can import the modules that lie beside the tests."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def status_in_fork(action):
    """0 if it returns, 1 if it raises, and minus the number of a signal that kills it."""
    with _forking:
        child = os.fork()
    if child == 0:
        try:
            # The parent's garbage may hold a pool of onnxruntime, whose threads are not here.
            gc.freeze()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            action()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def forked(test):
    """Makes a test the main thread of a process of its own, at little cost."""

    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
    @pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
    @functools.wraps(test)
    def run(**fixtures):
        assert status_in_fork(lambda: test(**fixtures)) == 0

    return run
