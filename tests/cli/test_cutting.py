"""Episodes that are cut short to vary a batch."""

import torch

from benchmarks.harness import scalars
from sf_brax.settings.resolve import resolve
from sf_brax.trainer.sampler import agents_to_cut

SIZES = {"env": "ant", "env_agents": 64, "rollout": 10, "episode_length": 160}


def cuts(rollouts, **flags):
    config = resolve(SIZES | flags)
    marks = [agents_to_cut(config, k) for k in range(rollouts)]
    return torch.stack([torch.zeros(64) if x is None else x.float() for x in marks])


def test_staggering_spreads_the_first_episodes_evenly():
    assert not cuts(40).any()
    cut = cuts(40, stagger_episodes=True)
    assert cut.sum(1).tolist() == [0] + [4] * 15 + [0] * 24
    assert cut.sum(0).max() == 1


def test_practice_leaves_one_agent_in_eight_whole():
    cut = cuts(41, practice_frames=40)
    assert cut.sum(0).tolist() == ([0] + [10] * 7) * 8
    assert set(cut[1:].sum(1).tolist()) == {14}


def test_a_cut_episode_ends_and_is_not_reported(train_alone, tmp_path, latest):
    flags = {"episode_length": 100, "stats_avg": 6, "async_rl": False, "env": "reacher"}
    flags |= {"stagger_episodes": False}
    train_alone(**flags, practice_frames=16, train_for_env_steps=48 * 230).succeed()
    own, series = latest("reacher")["sf_brax"], scalars(tmp_path / "reacher")
    assert own["episodes"]["count"] == 2 * 6
    assert {x for tag in ("len/len_min", "len/len_max") for _, x in series[tag]} == {100}
    (sampler,) = own["samplers"]
    steps = sampler["state"][sampler["fields"].index("steps")].view(6, 8)
    assert (steps[:, 0] == 32).all()
    assert set(steps[:, 1:].flatten().tolist()) == {7, 15}
