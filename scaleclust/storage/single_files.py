"""Writing one file, such as a table or a report, so that it appears whole or not at all."""

import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

import obstore

from scaleclust.core.errors import OutputError
from scaleclust.storage.location import Location, explained
from scaleclust.storage.permissions import Restrictions, restrict


@contextmanager
def staged_file(output: Location, restrictions: Restrictions) -> Generator[Path]:
    """Yield a private local path, and make what the block writes there the output."""
    with explained(f"write to {output}", OutputError):
        beside = Path(output.path).parent if output.is_local else None
        if beside:
            beside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".scaleclust-", dir=beside) as folder:
            staged = Path(folder, "file")
            yield staged
            if output.is_local:
                restrict(staged, output, restrictions)
                staged.replace(output.path)
            else:
                obstore.put(output.objects, output.path, staged)
