"""What a method's retrieval, aligner and refiner are given."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ravla.models.query import Query

if TYPE_CHECKING:  # these load torch
    from ravla.buffer.task import Task
    from ravla.models.networks import Networks
    from ravla.policy.playback import Playback


@dataclass(frozen=True)
class Inputs(Query):
    task: "Task"  # its demonstrations, their search index and their caches
    playback: "Playback"  # how far this episode has come along them
    networks: "Networks"
