import dots
import numpy as np
import pytest
import torch

from ravla import Policy
from ravla.buffer.store import Store
from ravla.config import BackboneConfig
from ravla.core.errors import ConfigError
from ravla.models.encoder import Encoder
from ravla.robots.statistics import chunk_at
from ravla.training.run import train

SEEN = dots.Dots().reset(seed=0)[0]


def load(folder, buffer, method=None):
    return Policy.load(folder, buffer, method=method, backbone="dots:backbone")


def retrieved_chunks(policy, out):
    episodes = {episode.id: episode for episode in policy.buffer.episodes}
    return np.stack([chunk_at(episodes[source.episode].actions, source.frame, 4) for source in out.sources])


def test_the_papers_flow_starts_from_the_mean_of_the_nearest_chunks(dots_buffer, tmp_path):
    train([dots_buffer], tmp_path, dots.small(0, "policy.k=3", "expert.context=retrieved", "retriever.key=learned"))
    policy = load(tmp_path, dots_buffer)
    out = policy.act(**SEEN)
    nearest = policy.buffer.search(**SEEN, k=3)
    assert policy.method == "paper" and [s.episode for s in out.sources] == [s.episode for s in nearest]
    assert out.chunk == pytest.approx(retrieved_chunks(policy, out).mean(0), abs=1e-5)  # the expert is untrained
    with pytest.raises(ConfigError, match=r"ravla does not fit .* are paper, track, replay"):
        load(tmp_path, dots_buffer, "ravla")


@pytest.mark.parametrize("setting", ["expert.context=retrieved", "expert.context=prompt", "expert.start=noise"])
def test_each_recipe_learns_to_head_for_the_dot(dots_buffer, tmp_path, setting):
    quick = ["expert.steps=60", "expert.lr=5e-3", "retriever.key=pooled", "train.save_every=60"]
    train([dots_buffer], tmp_path, dots.small(0, setting, *quick))
    actions = load(tmp_path, dots_buffer, "raea" if "prompt" in setting else None).act(**SEEN).chunk
    assert actions[:, 1].min() > 0.6


def test_ricl_is_raea_blended_with_the_nearest_chunk(dots_buffer, tmp_path):
    train([dots_buffer], tmp_path, dots.small(0, "expert.context=prompt"))
    policies = [load(tmp_path, dots_buffer, method) for method in ("raea", "ricl")]
    raea, ricl = (policy.act(**SEEN) for policy in policies)
    nearest = retrieved_chunks(policies[1], ricl)[0]
    assert np.abs(ricl.chunk - nearest).mean() < 0.5 * np.abs(raea.chunk - nearest).mean()


def test_a_vlm_reads_the_present_frame_in_the_light_of_the_prompt():
    encoder, store = Encoder(BackboneConfig("smolvlm2", 64, 2), torch.device("cpu")), Store(None)
    store.add(dots.record(1)[0])
    (episode,), frames = store.episodes, SEEN["images"]["top"][None]
    (first, shown), (second, _) = (encoder.prompt(frames, [next(episode.frames(i))], "reach") for i in (0, 5))
    assert not torch.equal(first.patches, second.patches)
    alone = encoder.encode(next(episode.frames())[None], "reach").patches
    assert torch.cosine_similarity(shown.patches.float(), alone.float(), dim=-1).min() > 0.99
