"""What can go wrong between a policy and a robot."""

from ravla.core.errors import RavlaError


class MessageError(RavlaError):
    """A message does not follow the protocol."""


class ServerError(RavlaError):
    """A server cannot start, cannot be reached, or refused a request."""


class HaltError(RavlaError):
    """The executor has no action that is safe to run, and will give no more."""
