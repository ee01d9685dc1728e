"""The errors of this part."""

from ravla.core.errors import RavlaError


class NoPathError(RavlaError):
    """No path to the target was found that is clear of the cloud. The arm should stay where it is."""
