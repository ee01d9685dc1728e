"""The retriever's, comparer's and expert's objectives: which segments each draws, and its loss on their features."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import Features, join
from ravla.config import Config
from ravla.models.comparer import compare, describe, offset_loss
from ravla.models.context import guide
from ravla.models.encoder import Encoder
from ravla.models.flow import adherence_loss, distance, field_error, sample_times, sensitivity
from ravla.models.model import Model
from ravla.models.retriever import alignment_loss
from ravla.robots.aiming import Match, settle
from ravla.training.pairs import Sampler, Segment
from ravla.training.robots import RobotData
from ravla.training.targets import Target, target

Pairs = tuple[list[Segment], list[Segment]]  # queries, and the same number of retrieved segments for each
PAIRS_A_BATCH = 8  # for the retriever: few pairs of episodes, so that most negatives are other phases of a task
STRANGERS = 8  # one comparer sample in this many sees another task
AHEAD = 8  # and one sees a later part of its demonstration, as after a missed grasp
MOST_RETRIEVED = 2  # segments that an expert is given in training, whatever K is in use
SEEN_AT_RANDOM = 0.5  # how often the expert is denied the frames and the absolute state, which invite habits


def retrieve(rng: np.random.Generator, query: Segment, count: int, spread: float) -> list[Segment]:
    """The aligned segment, give or take `spread`, of `count` partners; they repeat only if there are too few."""
    item, segment = query
    partners, found = list(item.partners), []
    for index in np.resize(rng.permutation(len(partners)), count):
        partner = partners[index]
        low, high = item.partners[partner][segment]
        near = rng.integers(low, high + 1) + round(rng.laplace(0, spread))
        found.append((partner, int(np.clip(near, 0, partner.episode.segments - 1))))
    return found


class Objective(nn.Module):
    """One robot's loss. `forward` takes what `draw` returns, and gives metrics, of which one is the "loss"."""

    part: str  # the network that it trains
    mixes_robots = True

    def __init__(self, model: Model, encoder: Encoder) -> None:
        super().__init__()
        self.model, self.encoder, self.settings = model, encoder, getattr(model.config, self.part)
        self.batches: int = self.settings.steps  # in the whole stage

    @staticmethod
    def is_needed(config: Config) -> bool:
        return True

    @staticmethod
    def model_factory(config: Config, robot: RobotData, encoder: Encoder) -> Callable[[], Model]:
        """What makes an untrained model with this objective's expert. Raises at once if the robot can have none."""
        return lambda: Model(config, robot.spec, robot.training[0].caches.shape, robot.stats)

    def draw(self, sampler: Sampler, rng: np.random.Generator) -> Any:
        return [sampler.segment(rng) for _ in range(self.settings.batch)]

    def features_of(self, segments: Sequence[Segment]) -> Features:
        return self.centred([item.caches.segment(item.episode, i) for item, i in segments])

    def centred(self, features: Sequence[Features]) -> Features:
        """In the type that the Trainer's precision computes in."""
        device = self.model.background.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
        return Features(*(part.to(dtype) for part in self.model.centre(join(features))))

    def at(self, segments: Sequence[Segment]) -> list[Match]:
        return [Match.at(item.episode, i * self.model.spec.stride, self.model.spec) for item, i in segments]

    def tensor(self, rows: Sequence[np.ndarray] | np.ndarray) -> Tensor:
        return torch.tensor(np.array(rows), dtype=torch.float32, device=self.model.background.device)

    def present(self, queries: Sequence[Segment], features: Features) -> tuple[np.ndarray, Tensor, Tensor]:
        """The queries' states, the expert's tokens of them, and the normalised chunks that it should predict."""
        stats, spec, states = self.model.stats, self.model.spec, np.stack([item.state(i) for item, i in queries])
        chunks = np.stack([stats.unwrap(item.chunk(i), item.state(i), spec) for item, i in queries])
        tokens = self.model.expert.present(features, self.tensor(stats.normalised(states, spec)))
        return states, tokens, self.tensor((chunks - stats.action_mean) / stats.action_scale)


class RetrieverObjective(Objective):
    part = "retriever"

    @staticmethod
    def is_needed(config: Config) -> bool:
        return config.retriever.key != "pooled"

    def draw(self, sampler: Sampler, rng: np.random.Generator) -> Pairs:
        items = [sampler.segment(rng)[0] for _ in range(PAIRS_A_BATCH)]
        anchors, candidates = [], []
        for item in items:
            partner = list(item.partners)[rng.integers(len(item.partners))]
            for segment in rng.permutation(item.episode.segments)[: -(-self.settings.batch // PAIRS_A_BATCH)]:
                low, high = item.partners[partner][segment]
                anchors.append((item, int(segment)))
                candidates.append((partner, int(rng.integers(low, high + 1))))
        return anchors, candidates

    def forward(self, samples: Pairs) -> dict[str, Tensor]:
        anchors, candidates = samples
        aligned = self.tensor(np.array([[is_aligned(a, c) for c in candidates] for a in anchors])).bool()
        ours, theirs = self.model.retriever(self.features_of(anchors + candidates)).chunk(2)
        found = aligned.gather(1, (ours @ theirs.T).argmax(1, keepdim=True))
        return {"loss": alignment_loss(ours, theirs, aligned, self.settings.temperature), "found": found.float().mean()}


def is_aligned(anchor: Segment, candidate: Segment) -> bool:
    spans = anchor[0].partners.get(candidate[0])
    return anchor == candidate if spans is None else spans[anchor[1], 0] <= candidate[1] <= spans[anchor[1], 1]


class ComparerSamples(NamedTuple):
    queries: list[Segment]
    retrieved: list[Segment]
    numbers: list[np.ndarray]  # what the comparer is told of the two states
    targets: list[Target]
    same: np.ndarray  # 0 where the query is of another task


class ComparerObjective(Objective):
    part = "comparer"

    def draw(self, sampler: Sampler, rng: np.random.Generator) -> ComparerSamples:
        stats, spec = self.model.stats, self.model.spec
        queries: list[Segment] = super().draw(sampler, rng)
        retrieved = [retrieve(rng, query, 1, spread=1.2)[0] for query in queries]
        for row in range(len(queries) - len(queries) // AHEAD, len(queries)):
            partner, aligned = retrieved[row]
            retrieved[row] = partner, int(rng.integers(aligned, partner.episode.segments))
        pairs = list(zip(queries, retrieved, strict=True))
        targets = [target(*query, *other, stats) for query, other in pairs]
        numbers = [describe(item.state(i), other.episode.states, j, stats, spec) for (item, i), (other, j) in pairs]
        # A stranger keeps the query's state, so that only the images can give it away.
        same = np.ones(len(queries))
        for row in range(len(queries) // STRANGERS):
            stranger = sampler.segment(rng)[0]
            if stranger.episode.instruction != queries[row][0].episode.instruction:
                state = queries[row][0].state(queries[row][1])
                gaps = spec.state_space.difference(stranger.episode.states[:: spec.stride], state) / stats.state_scale
                queries[row], same[row] = (stranger, int(np.square(gaps).sum(1).argmin())), 0
        return ComparerSamples(queries, retrieved, numbers, targets, same)

    def forward(self, samples: ComparerSamples) -> dict[str, Tensor]:
        (queries, retrieved, numbers, targets, same), stats, spec = samples, self.model.stats, self.model.spec
        obj, goal, carried, slipped = map(self.tensor, zip(*targets, strict=True))
        comparison = self.model.comparer(self.features_of(queries), self.features_of(retrieved), self.tensor(numbers))
        scale, known = self.tensor(stats.state_scale[list(spec.positions)]), self.tensor(same).bool()
        obj, goal = obj / scale, goal / scale
        offset = torch.lerp(obj, goal, carried[:, None])
        losses, errors = offset_loss(comparison.offset, offset, comparison.log_error)
        goal_losses, goal_errors = offset_loss(comparison.goal, goal, comparison.log_goal_error)
        losses = losses + offset_loss(comparison.obj, obj)[0] / 2 + (comparison.carried - carried).abs()
        scene = F.binary_cross_entropy_with_logits(comparison.same_task, known.float())
        slip = F.binary_cross_entropy_with_logits(comparison.slipped[known], slipped[known])
        followed = known & (slipped == 0)
        return {
            "loss": losses[followed].mean() + goal_losses[known].mean() + 0.5 * (scene + slip),
            "error": errors[followed].mean(),
            "median_error": errors[followed].median(),
            "goal_error": goal_errors[known].mean(),
            "unaimed_error": offset[followed].norm(dim=1).mean(),
            "scene": scene.detach(),
            "slip": slip.detach(),
        }


class ExpertObjective(Objective):
    part = "expert"

    def draw(self, sampler: Sampler, rng: np.random.Generator) -> Pairs:
        queries = super().draw(sampler, rng)
        count = 0 if self.settings.context == "none" else int(rng.integers(1, MOST_RETRIEVED + 1))
        return queries, [segment for query in queries if count for segment in retrieve(rng, query, count, spread=0.4)]

    def forward(self, samples: Pairs) -> dict[str, Tensor]:
        (queries, retrieved), model, settings, stats = samples, self.model, self.settings, self.model.stats
        features = self.features_of(queries)
        states, present, chunk = self.present(queries, features)
        noise, times = torch.randn_like(chunk), sample_times(len(chunk), chunk.device)
        if settings.context == "none":
            return {"loss": field_error(model.expert.field(present, None), noise, chunk, times).mean()}

        retrieved_features = self.features_of(retrieved)
        matches = self.matches(features, retrieved_features, states, retrieved)
        start, context = guide(matches, retrieved_features, states, stats, model.spec)
        segments = model.expert.segments(context)

        alone = torch.rand(len(chunk), device=chunk.device) < settings.context_dropout
        noisy = start + settings.start_noise * noise if model.starts_retrieved else noise
        noisy = torch.where(alone[:, None, None], noise, noisy)
        visible = self._visible(present, segments, alone)
        # Both branches share the start, the noise and the times, so only the context can tell them apart.
        field, other = (model.expert.field(present, given, visible) for given in (segments, segments.roll(1, 0)))
        relevant, irrelevant = field_error(field, noisy, chunk, times), field_error(other, noisy, chunk, times)
        adherence = adherence_loss(relevant[~alone], irrelevant[~alone], settings.margin).nan_to_num()
        first = (times == 0) & ~alone
        metrics = {
            "loss": relevant.mean() + settings.adherence * adherence,
            "adherence": adherence.detach(),
            "first_step_error": relevant[first].detach().mean(),
            "start_error": distance(noisy, chunk)[first].mean(),
        }
        if not self.training:
            metrics["sensitivity"] = sensitivity(field, other, noisy, settings.flow_steps)[~alone].mean()
        return metrics

    def _visible(self, present: Tensor, segments: Tensor, alone: Tensor) -> Tensor:
        own, frame = present.shape[1], present.shape[1] - 1
        visible = present.new_ones(len(present), own + segments.shape[2], dtype=torch.bool)
        if self.training:
            visible[(torch.rand_like(alone, dtype=torch.float32) < SEEN_AT_RANDOM) & ~alone, : own + frame] = False
        visible[alone, own:] = False
        return visible

    @torch.no_grad()
    def matches(self, now: Features, then: Features, states: np.ndarray, retrieved: list[Segment]) -> list[Match]:
        """As the policy would make them: by the trained comparer, not from labels."""
        model, rows = self.model, np.arange(len(states)).repeat(len(retrieved) // len(states))
        comparer, states = partial(model.comparer, now.take(rows.tolist()), then), states[rows]
        found = compare(
            lambda numbers: comparer(numbers.to(then.text.device)), states, self.at(retrieved), model.stats, model.spec
        )
        return [settle(match, state, model.stats, model.spec) for match, state in zip(found, states, strict=True)]
