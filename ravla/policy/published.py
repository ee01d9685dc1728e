"""RA-VLA as its paper has it, and the paper's baselines. They retrieve anew at each look, and re-aim nothing."""

from collections.abc import Sequence

import numpy as np

from ravla.backbones import Backbone, Features, join
from ravla.buffer.caches import Caches
from ravla.buffer.search import Hit
from ravla.buffer.stored import StoredEpisode
from ravla.config import PolicyConfig
from ravla.models.context import Context, guide
from ravla.models.model import Model
from ravla.policy.flow import Look, flowed
from ravla.robots.aiming import Match, demo_chunk

Segment = tuple[StoredEpisode, int]
BLEND = 0.2  # RICL's λ, at the value that the paper found best


def as_published(
    method: str, caches: Caches, settings: PolicyConfig, hits: Sequence[Hit], now: Features, look: Look
) -> np.ndarray:
    """The chunk of `paper`, `raea` or `ricl`, given the retrieved segments."""
    networks, shown = caches.encoder.networks, [(episode, segment) for episode, segment, _ in hits]
    if method == "paper":
        then = caches.gather(shown)
    else:
        assert look.frames is not None
        now, then = prompted(caches.encoder.backbone, shown, look.frames, look.instruction)
    context = context_of(shown, then, look.state[None], networks.model)  # type: ignore[arg-type]
    chunk = flowed(networks, settings, now, look, context.chunk.mean(1), context)
    if method != "ricl":
        return chunk
    episode, segment, similarity = hits[0]
    nearest = demo_chunk(episode, segment * episode.spec.stride, look.state, networks.model.stats, episode.spec)
    return blended(chunk, nearest, similarity)


def context_of(shown: Sequence[Segment], then: Features, states: np.ndarray, model: Model) -> Context:
    """The segments as they were demonstrated, K in a row for each of the `states`."""
    still = np.zeros(len(model.spec.positions), np.float32)
    matches = [Match(episode, segment * model.spec.stride, still) for episode, segment in shown]
    return guide(matches, then, states, model.stats, model.spec)[1]


def prompted(backbone: Backbone, shown: Sequence[Segment], frames: np.ndarray, words: str) -> tuple[Features, Features]:
    """The features of the present `frames` and of the segments, from one prompt in which the best segment is last."""
    pictures = [next(episode.frames(segment, segment + 1)) for episode, segment in reversed(shown)]
    patches, text = backbone.encode(np.concatenate([*pictures, frames])[None], words)
    now, *then = (Features(part, text) for part in reversed(patches.split(len(frames), 1)))
    return now, join(then)


def blended(chunk: np.ndarray, nearest: np.ndarray, similarity: float) -> np.ndarray:
    """RICL's output: the nearer the nearest segment's unit key, the more of its actions."""
    share = np.exp(-BLEND * np.sqrt(max(2 - 2 * similarity, 0)))
    return share * nearest + (1 - share) * chunk
