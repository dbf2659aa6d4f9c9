"""Faults, in a module that other processes can import."""

import os
import signal
import sys
from pathlib import Path

from distributed import WorkerPlugin

from scaleclust.cli import main
from scaleclust.core import events


class DieOnceInEachStage(WorkerPlugin):
    def __init__(self, folder):
        self.folder = folder

    def transition(self, key, start, finish, **_):
        if finish == "executing" and isinstance(key, str):
            try:
                Path(self.folder, key.rpartition("-")[0]).touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def run_until(stage, signal_name, *arguments):
    """Run a command, and send it a signal when a stage starts."""
    sent = []

    def strike(event):
        if event.stage == stage and not sent:
            sent.append(event)
            os.kill(os.getpid(), signal.Signals[signal_name])

    signal.signal(signal.SIGINT, signal.default_int_handler)
    events.subscribe(strike)
    main(list(arguments))


def run_abreast(barrier, *arguments):
    """Run a command that starts to write its result at the same moment as another."""
    waited = []

    def wait(event):
        if event.stage == "write" and not waited:
            waited.append(barrier.wait(60))

    events.subscribe(wait)
    main(list(arguments))


if __name__ == "__main__":
    run_until(*sys.argv[1:])
