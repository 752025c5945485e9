"""Against the real Sample Factory: its learner, and its checkpoints in both directions."""

import json
import re

import gymnasium
import numpy as np
import pytest
import torch

from sf_brax.algo import checkpoint
from sf_brax.algo.learner import Counter
from sf_brax.algo.loss import Terms
from sf_brax.envs.shape import Outcome
from sf_brax.runs import config_file
from tests.algo.batches import collect, make_learner

pytest.importorskip("sample_factory", reason="runs in the environment of `make test-sf`")

from sample_factory.algo.learning.learner import Learner
from sample_factory.algo.utils.env_info import EnvInfo
from sample_factory.algo.utils.model_sharing import ParameterServer
from sample_factory.algo.utils.tensor_dict import TensorDict
from sample_factory.cfg.arguments import default_cfg, load_from_checkpoint
from sample_factory.utils.attr_dict import AttrDict


def their_learner(cfg, obs_size, action_size):
    obs = gymnasium.spaces.Dict(obs=gymnasium.spaces.Box(-np.inf, np.inf, (obs_size,)))
    info = EnvInfo(obs, gymnasium.spaces.Box(-1, 1, (action_size,)), 1, False, False, None, None, 1)
    versions = torch.zeros(1, dtype=torch.int32)
    learner = Learner(cfg, info, versions, 0, ParameterServer(0, versions, True))
    learner.init()
    return learner


def their_batch(ours):
    """The same trajectories, with Sample Factory's own policy outputs for the same actions."""
    batch = ours.batch
    obs, actions, outcomes = (
        x.permute(2, 0, 1).clone() for x in (batch.obs, batch.actions, batch.outcomes)
    )
    agents, steps = actions.shape[:2]
    return TensorDict(
        obs=TensorDict(obs=obs.contiguous()),
        actions=actions.contiguous(),
        rewards=outcomes[..., Outcome.REWARD] * ours.config.returns.reward_scale,
        dones=outcomes[..., Outcome.TERMINATED] > 0,
        time_outs=torch.zeros(agents, steps, dtype=torch.bool),
        rnn_states=torch.zeros(agents, steps + 1, 1),
        valids=torch.zeros(agents, steps + 1, dtype=torch.bool),
        policy_id=torch.zeros(agents, steps, dtype=torch.int32),
        policy_version=batch.versions[:, None].expand(-1, steps).float(),
    )


def add_their_policy_outputs(theirs, batch):
    model, shape = theirs.actor_critic.eval(), batch["dones"].shape
    with torch.no_grad():
        obs = model.normalize_obs({"obs": batch["obs"]["obs"][:, :-1].flatten(0, 1).clone()})
        outputs = model(obs, torch.zeros(shape.numel(), 1))
        log_probs = model.action_distribution().log_prob(batch["actions"].flatten(0, 1))
    batch["action_logits"] = outputs["action_logits"].view(*shape, -1)
    batch["log_prob_actions"] = log_probs.view(shape)
    batch["values"] = torch.nn.functional.pad(outputs["values"].view(shape), (0, 1))


@pytest.mark.parametrize("engine", ["fused", "autograd"])
@pytest.mark.parametrize(
    "flags",
    [
        {},
        {
            "kl_loss_coeff": 0.3,
            "exploration_loss_coeff": 0.01,
            "lr_schedule": "kl_adaptive_minibatch",
        },
        {"nonlinearity": "tanh", "continuous_tanh_scale": 0.5, "decoder_mlp_layers": (7,)},
        {"normalize_input": False, "normalize_returns": False, "max_grad_norm": 0.0},
        {"obs_subtract_mean": 2.0, "obs_scale": 3.0, "learning_rate": 0.02, "ppo_clip_value": 0.05},
    ],
)
def test_without_lag_losses_and_updates_equal_sample_factorys(flags, engine, tmp_path):
    ours = make_learner(learner_engine=engine, train_dir=str(tmp_path), **flags)
    values = config_file.document(ours.config, "", ()) | {"device": "cpu", "serial_mode": True}
    theirs = their_learner(AttrDict(vars(default_cfg()) | values), 5, 3)
    theirs.actor_critic.load_state_dict(ours.model.named())
    losses, calculate = [], theirs._calculate_losses
    theirs._calculate_losses = lambda *args: losses.append(calculate(*args)) or losses[-1]
    for seed in range(3):
        collect(ours, seed)
        add_their_policy_outputs(theirs, batch := their_batch(ours))
        theirs.train(batch)
        ours.update()
        _, policy_loss, exploration_loss, _, kl_loss, value_loss, _ = losses[-1]
        terms, settings = Terms(*ours.terms.tolist()), ours.config.loss
        assert [
            terms.policy,
            terms.value * settings.value_loss_coeff,
            terms.kl * settings.kl_loss_coeff,
            -terms.entropy * settings.exploration_loss_coeff,
        ] == pytest.approx(
            [
                torch.as_tensor(x).item()
                for x in (policy_loss, value_loss, kl_loss, exploration_loss)
            ],
            rel=1e-3,
            abs=1e-5,
        )
        assert ours.counters[Counter.SGD_STEPS] == theirs.train_step
        assert ours.optimiser.rate.item() == pytest.approx(theirs.curr_lr)
        wanted = dict(theirs.actor_critic.state_dict())
        torch.testing.assert_close(ours.model.named(), wanted, rtol=1e-3, atol=1e-4)
    moments = [x.state_dict()["state"] for x in (ours.optimiser, theirs.optimizer)]
    torch.testing.assert_close(*moments, rtol=1e-2, atol=1e-4)


def test_a_run_passes_to_sample_factory_and_back(train, latest, command, tmp_path):
    train(train_for_env_steps=2000).succeed()
    ours, cfg = latest(), default_cfg(env="walker2d", experiment="walker2d")
    cfg.train_dir, cfg.cli_args = str(tmp_path), {"serial_mode": True}
    cfg = load_from_checkpoint(cfg)
    theirs = their_learner(cfg, 17, 6)
    assert (theirs.train_step, theirs.env_steps) == (ours["train_step"], ours["env_steps"])
    torch.testing.assert_close(
        dict(theirs.actor_critic.state_dict()), ours["model"], rtol=0, atol=0
    )
    for parameter in theirs.actor_critic.parameters():
        parameter.grad = torch.ones_like(parameter)
    theirs.optimizer.step()

    theirs.train_step, theirs.env_steps = theirs.train_step + 1, 10_000
    theirs.best_performance = np.float32(12.5)  # as Sample Factory stores it
    theirs.save()
    saved = {k: v for k, v in cfg.items() if k in vars(default_cfg())} | {"device": "gpu"}
    (tmp_path / "walker2d/config.json").write_text(json.dumps(saved))
    path = max((tmp_path / "walker2d/checkpoint_p0").iterdir())
    loaded = checkpoint.from_bytes(path.read_bytes())
    assert "sf_brax" not in loaded

    flags = {"env": "walker2d", "train_dir": tmp_path, "max_num_episodes": 2, "device": "cpu"}
    assert re.search(r"Avg episode reward: -?\d", command("sf_brax.enjoy", flags).succeed().log)
    run = train(train_for_env_steps=10_000).succeed()
    assert f"self.train_step={theirs.train_step}, self.env_steps=10000" in run.log
    assert latest()["optimizer"]["state"][0]["step"] == theirs.train_step + 4
    torch.testing.assert_close(
        latest()["model"]["critic_linear.weight"],
        loaded["model"]["critic_linear.weight"],
        rtol=0,
        atol=0.02,
    )


def test_every_flag_of_sample_factory_is_known():
    from sf_brax.config.foreign import FIXED, NO_EFFECT
    from sf_brax.config.settings import OPTIONS

    recorded = {"help", "command_line", "cli_args", "git_hash", "git_repo_name"}
    assert not vars(default_cfg()).keys() - {*OPTIONS, *FIXED, *NO_EFFECT, *recorded}
