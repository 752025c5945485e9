"""Against the real Sample Factory: its learner, and its checkpoints in both directions."""

import json
import re

import gymnasium
import numpy as np
import pytest
import torch

from sf_brax.algorithms.descent import Counter
from sf_brax.algorithms.ppo.loss import Terms
from sf_brax.envs.shape import EnvShape, Outcome
from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.policy.trained import find_trained
from sf_brax.runs import checkpoint_bytes, config_file
from tests.learning.batches import CPU, RNN, collect, make_learner

pytest.importorskip("sample_factory", reason="runs in the environment of `make test-sf`")

from sample_factory.algo.learning.learner import Learner
from sample_factory.algo.utils.action_distributions import argmax_actions
from sample_factory.algo.utils.env_info import EnvInfo
from sample_factory.algo.utils.model_sharing import ParameterServer
from sample_factory.algo.utils.tensor_dict import TensorDict
from sample_factory.cfg.arguments import default_cfg, load_from_checkpoint
from sample_factory.model.model_utils import get_rnn_size
from sample_factory.utils.attr_dict import AttrDict


def their_learner(cfg, obs_size, action_size, choices=()):
    obs = gymnasium.spaces.Dict(obs=gymnasium.spaces.Box(-np.inf, np.inf, (obs_size,)))
    heads = [gymnasium.spaces.Discrete(n) for n in choices] or [
        gymnasium.spaces.Box(-1, 1, (action_size,))
    ]
    actions = heads[0] if len(heads) == 1 else gymnasium.spaces.Tuple(heads)
    info = EnvInfo(obs, actions, 1, False, False, None, None, 1)
    versions = torch.zeros(1, dtype=torch.int32)
    learner = Learner(cfg, info, versions, 0, ParameterServer(0, versions, True))
    learner.init()
    return learner


def their_config(ours):
    values = config_file.document(ours.config, "", ()) | {"device": "cpu", "serial_mode": True}
    return AttrDict(vars(default_cfg()) | values)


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
        rnn_states=torch.zeros(agents, steps + 1, get_rnn_size(their_config(ours))),
        valids=torch.zeros(agents, steps + 1, dtype=torch.bool),
        policy_id=torch.zeros(agents, steps, dtype=torch.int32),
        policy_version=batch.versions[:, None].expand(-1, steps).float(),
    )


def add_their_policy_outputs(theirs, batch, start):
    """Step by step, as its sampler would, from the recurrent state `start`."""
    model, states, steps = theirs.actor_critic.eval(), batch["rnn_states"], []
    states[:, 0, : len(start)] = start.T
    with torch.no_grad():
        for t, done in enumerate(batch["dones"].T):
            obs = model.normalize_obs({"obs": batch["obs"]["obs"][:, t].clone()})
            outputs = model(obs, states[:, t].clone())
            log_probs = model.action_distribution().log_prob(batch["actions"][:, t])
            states[:, t + 1] = outputs["new_rnn_states"] * ~done[:, None]
            steps.append((outputs["action_logits"], log_probs, outputs["values"]))
    logits, log_probs, values = (torch.stack(x, 1) for x in zip(*steps, strict=True))
    batch["action_logits"], batch["log_prob_actions"] = logits, log_probs
    batch["values"] = torch.nn.functional.pad(values, (0, 1))


APART = {"actor_critic_share_weights": False, "decoder_mlp_layers": (7,)}
EXTRAS = {"kl_loss_coeff": 0.3, "exploration_loss_coeff": 0.01}
MODELS = [
    APART,
    EXTRAS | {"choices": (4,), "adaptive_stddev": True},
    EXTRAS | APART | {"choices": (2, 5, 3)},
    EXTRAS | {"adaptive_stddev": True, "continuous_tanh_scale": 0.5},
    RNN | {"rnn_num_layers": 2},
    RNN | {"rnn_type": "lstm", "rnn_num_layers": 2, "recurrence": 3, "choices": (4,)},
]


def split_off_shape(flags, obs_size=5, action_size=3):
    choices = flags.get("choices", ())
    shape = EnvShape(obs_size, len(choices) or action_size, (), choices=choices)
    return shape, {name: value for name, value in flags.items() if name != "choices"}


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
        *MODELS,
    ],
)
def test_without_lag_losses_and_updates_equal_sample_factorys(flags, engine, tmp_path):
    shape, flags = split_off_shape(flags)
    ours = make_learner(shape=shape, learner_engine=engine, train_dir=str(tmp_path), **flags)
    theirs = their_learner(their_config(ours), 5, shape.action_size, shape.choices)
    theirs.actor_critic.load_state_dict(ours.model.named())
    losses, calculate = [], theirs._calculate_losses
    theirs._calculate_losses = lambda *args: losses.append(calculate(*args)) or losses[-1]
    for seed in range(3):
        collect(ours, seed)
        add_their_policy_outputs(theirs, batch := their_batch(ours), ours.batch.states[0])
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
    loaded = checkpoint_bytes.from_bytes(path.read_bytes())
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


def assert_same_actions_and_values(model, theirs):
    layout, generator, network = (
        model.layout,
        torch.Generator().manual_seed(0),
        theirs.actor_critic.eval(),
    )
    actor = Actor(layout, 9, CPU, Threads())
    actor.load(model.params, model.input_transform())
    state, their_state = torch.zeros(layout.state_size, 9), torch.zeros(9, get_rnn_size(theirs.cfg))
    for obs in torch.randn(4, layout.obs_size, 9, generator=generator):
        with torch.no_grad():
            outputs = network(network.normalize_obs({"obs": obs.T.clone()}), their_state)
        wanted, their_state = network.action_distribution(), outputs["new_rnn_states"]
        parts = getattr(wanted, "distributions", [wanted])
        likeliest = torch.cat([argmax_actions(part).view(9, -1) for part in parts], 1)
        torch.testing.assert_close(actor.likeliest(obs, state.clone()).T, likeliest.float())
        actions = torch.randn(layout.action_size, 9, generator=generator)
        log_probs = torch.distributions.Normal(0, 1).log_prob(actions).sum(0)
        actor.act(obs, actions, log_probs, head := torch.zeros(layout.policy_size + 1, 9), state)
        torch.testing.assert_close(head[-1], outputs["values"])
        torch.testing.assert_close(log_probs, wanted.log_prob(actions.T))


VTRACE = {"with_vtrace": True, "vtrace_c": 0.9, "normalize_returns": False}
# Sample Factory 2.1.1 plays two recurrent towers, but its learner fails on them.
IN_FILES = [APART | VTRACE, MODELS[1], MODELS[3] | MODELS[4], MODELS[5] | APART]


@pytest.mark.parametrize("flags", IN_FILES)
def test_each_model_passes_to_sample_factory_and_back(train, latest, tmp_path, flags):
    """Through the files of real runs, on Gymnasium's envs since one of them is discrete."""
    env, shape = "gymnasium:Pendulum-v1", EnvShape(3, 1, ())
    if "choices" in flags:
        env, shape = "gymnasium:CartPole-v1", EnvShape(4, 1, (), choices=(2,))
    flags = split_off_shape(flags)[1] | {"env": env, "experiment": "run", "rollout": 6}
    typed = {k: ",".join(map(str, v)) if isinstance(v, tuple) else v for k, v in flags.items()}
    train(train_for_env_steps=1000, serial_mode=True, **typed).succeed()
    cfg = default_cfg(env=env, experiment="run")
    cfg.train_dir, cfg.cli_args = str(tmp_path), {}
    cfg = load_from_checkpoint(cfg)
    theirs = their_learner(cfg, shape.obs_size, 1, shape.choices)
    assert theirs.train_step == latest("run")["train_step"] > 0
    location = {"experiment": "run", "train_dir": str(tmp_path)}
    assert_same_actions_and_values(find_trained(location).model(CPU), theirs)

    for parameter in theirs.actor_critic.parameters():
        parameter.grad = torch.ones_like(parameter)
    theirs.optimizer.step()
    theirs.train_step, theirs.env_steps = theirs.train_step + 1, 10_000
    theirs.save()
    saved = {k: v for k, v in cfg.items() if k in vars(default_cfg())}
    (tmp_path / "run/config.json").write_text(json.dumps(saved))
    trained = find_trained(location)
    assert not trained.found.contents.own
    assert_same_actions_and_values(trained.model(CPU), theirs)
    train(
        small=False,
        experiment="run",
        train_for_env_steps=10_000,
        serial_mode=True,
        diagnostics=False,
    ).succeed()
    assert latest("run")["optimizer"]["state"][0]["step"] == theirs.train_step + 4


def test_every_flag_of_sample_factory_is_known():
    from sf_brax.config.foreign import FIXED, NO_EFFECT
    from sf_brax.config.settings import OPTIONS

    recorded = {"help", "command_line", "cli_args", "git_hash", "git_repo_name"}
    assert not vars(default_cfg()).keys() - {*OPTIONS, *FIXED, *NO_EFFECT, *recorded}
