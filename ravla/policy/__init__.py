"""From an observation to actions."""

from ravla.policy.policy import Policy
from ravla.policy.session import Output, Session

__all__ = ["Output", "Policy", "Session"]
