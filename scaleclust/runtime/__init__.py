"""Runs an algorithm's passes over blocks, on Dask's threads or on a cluster."""

from scaleclust.runtime.blocks import Blocks
from scaleclust.runtime.rows import Rows, load_rows
from scaleclust.runtime.runtime import Runtime
from scaleclust.runtime.shuffles import Mail, Shuffle
from scaleclust.runtime.sinks import Gather, Keep

__all__ = ["Blocks", "Gather", "Keep", "Mail", "Rows", "Runtime", "Shuffle", "load_rows"]
