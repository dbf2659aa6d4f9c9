"""Task functions, in a module that the workers can import."""

import os
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scaleclust.core.errors import InputError
from scaleclust.core.events import advance
from scaleclust.runtime import Mail


class Moments(NamedTuple):
    count: int
    total: np.ndarray


def moments(block):
    advance(rows=len(block), edges=2)
    return Moments(len(block), block.sum(axis=0))


def doubled(block):
    return 2 * block


def by_remainder(block, n_parts):
    return Mail(block % n_parts, block), len(block)


def joined(pieces):
    return np.concatenate([np.empty(0, int), *pieces])


def refuse(block):
    raise InputError("no good")


def die_once(block, marker):
    if block[0] == 100 and not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return block.sum()
