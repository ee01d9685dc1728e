"""A PaLM-E style planner that chains taught skills (docs/planner.md)."""

from ravla.planner.loop import Outcome, Step, pursue
from ravla.planner.observation import EncodedObservation, Entity
from ravla.planner.planner import Choice, Planner
from ravla.planner.skills import Skills

__all__ = ["Choice", "EncodedObservation", "Entity", "Outcome", "Planner", "Skills", "Step", "pursue"]
