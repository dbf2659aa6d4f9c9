"""Every error that a user can cause. Each message names the cause and the remedy."""


class ScaleclustError(Exception):
    """Base of the errors that a user can cause."""

    exit_status = 2


class InputError(ScaleclustError, ValueError):
    """The data cannot be found, read or clustered."""


class InputTypeError(InputError, TypeError):
    """The data are not real numbers."""


class NotAResultError(InputError):
    """There is no whole result at a path."""


class ParameterError(ScaleclustError, ValueError):
    """A parameter is out of range, or does not suit the data."""


class OutputError(ScaleclustError):
    """The result cannot be written where it was asked for."""


class CorruptDataError(InputError):
    """Stored data fail their checksum or are incomplete."""


class ResourceError(ScaleclustError):
    """The job needs more memory, space or workers than there are."""

    exit_status = 3


class ClusterLostError(ResourceError):
    """The Dask scheduler or all its workers are gone. The same job may succeed later."""


class GateError(ScaleclustError):
    """The result was written, but it failed a quality gate."""

    exit_status = 4

    def __init__(self, path: str, failures: list[str]) -> None:
        super().__init__(path, failures)
        self.path, self.failures = path, failures

    def __str__(self) -> str:
        return (
            f"The result failed a gate: {'; '.join(self.failures)}. It is at {self.path}, and no "
            "later run will go on from it."
        )


class ScaleclustWarning(UserWarning):
    """The job finished, but short of something that was asked of it."""
