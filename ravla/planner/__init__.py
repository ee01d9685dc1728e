"""A PaLM-E style planner that chains taught skills (docs/planner.md)."""

from ravla.planner.loop import Outcome, Step, pursue
from ravla.planner.percept import Entity, Percept
from ravla.planner.planner import Choice, Planner
from ravla.planner.skills import Skills

__all__ = ["Choice", "Entity", "Outcome", "Percept", "Planner", "Skills", "Step", "pursue"]
