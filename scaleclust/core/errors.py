"""Every error that a user can cause. Each message names the cause and the remedy."""


class ScaleclustError(Exception):
    """Base of the errors that a user can cause."""

    exit_status = 2


class InputError(ScaleclustError, ValueError):
    """The data cannot be found, read or clustered."""


class InputTypeError(InputError, TypeError):
    """The data are not real numbers."""


class ParameterError(ScaleclustError, ValueError):
    """A parameter is out of range, or does not suit the data."""


class OutputError(ScaleclustError):
    """The result cannot be written where it was asked for."""


class CorruptDataError(InputError):
    """Stored data fail their checksum or are incomplete."""


class ResourceError(ScaleclustError):
    """The job needs more memory, space or workers than there are."""

    exit_status = 3


class ScaleclustWarning(UserWarning):
    """The job finished, but short of something that was asked of it."""
