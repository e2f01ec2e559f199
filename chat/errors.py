"""Expected failures of a request."""

from beamchat.models.errors import BeamchatError, ModelError, Notify, OutOfMemoryError

__all__ = [
    "BeamchatError",
    "ConstraintError",
    "InputError",
    "MissingExtra",
    "ModelError",
    "Notify",
    "OutOfMemoryError",
    "UsageError",
]


class UsageError(BeamchatError, ValueError):
    """An option is unknown, out of range, or can't be honoured together with another."""


class InputError(BeamchatError, ValueError):
    """A prompt or a user's file can't be used: malformed, unreadable or too long."""


class MissingExtra(InputError):
    """A file needs a package that is not installed, so it may be readable another time."""


class ConstraintError(BeamchatError):
    """No complete answer met the constraint."""
