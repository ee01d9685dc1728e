"""Refine: from the aligned segments to a chunk, (window, A) in the robot's units."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ravla.policy.aligners import Matches
from ravla.policy.inputs import Inputs
from ravla.robots.aiming import aimed_chunk, demo_chunk

BLEND = 0.2  # RICL's λ, at the value that the paper found best
Refiner = Callable[[Inputs, Matches], np.ndarray]


def copied(inputs: Inputs, matches: Matches) -> np.ndarray:
    return demo_chunk(matches[0], inputs.state, inputs.stats, inputs.spec)


def aimed(inputs: Inputs, matches: Matches) -> np.ndarray:
    return aimed_chunk(matches[0], inputs.state, inputs.stats, inputs.spec)


def sampled(inputs: Inputs, matches: Matches) -> np.ndarray:
    return inputs.networks.expert.sample(inputs)


def primed(inputs: Inputs, matches: Matches) -> np.ndarray:
    return inputs.networks.expert.prime(inputs, matches[0])


def refined(inputs: Inputs, matches: Matches) -> np.ndarray:
    features = inputs.task.caches.gather((match.demo, match.segment) for match in matches)
    return inputs.networks.expert.refine(inputs, matches, features)


def prompted(inputs: Inputs, matches: Matches) -> np.ndarray:
    """`refined`, with the segments' frames in the backbone's prompt."""
    frames = [next(match.demo.frames(match.segment, match.segment + 1)) for match in matches]
    now, then = inputs.networks.encoder.prompt(inputs.frames, frames, inputs.instruction)
    return inputs.networks.expert.refine(replace(inputs, features=now), matches, then)


def blended(inputs: Inputs, matches: Matches) -> np.ndarray:
    """RICL's output: the nearer the nearest segment's unit key, the more of its actions."""
    similarity = inputs.task.keys[matches[0].demo][matches[0].segment] @ inputs.key
    share = np.exp(-BLEND * np.sqrt(max(2 - 2 * similarity, 0)))
    return share * copied(inputs, matches) + (1 - share) * prompted(inputs, matches)
