"""`--engine=sample_factory` makes our checks, and then starts Sample Factory's own runner."""

import logging
from collections.abc import Iterator

from sf_brax import extras
from sf_brax.config.settings import OPTIONS
from sf_brax.envs.prepare import PreparedEnv
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.processes.signals import StopRequest
from sf_brax.runs import config_file, env_code, settings_file
from sf_brax.runs.log import RunLog
from sf_brax.runs.recorder import Claim
from sf_brax.settings.merge import with_origins
from sf_brax.supervisor.compiling import prepared_env
from sf_brax.supervisor.ending import Ending, ExitCode
from sf_brax.supervisor.plan import Plan

log = logging.getLogger(__name__)
_FLAG = "--engine=sample_factory"
_THEIR_ACTIVATIONS = ("elu", "relu", "tanh")


def _lacks(plan: Plan, is_watched: bool) -> Iterator[str]:
    config, values = plan.config, plan.config.to_json_values()
    for name, option in OPTIONS.items():
        if option.in_sample_factory == "refused" and option.parse(values[name]) != option.default:
            yield f"--{name}"
    if config.model.nonlinearity not in _THEIR_ACTIVATIONS:
        yield f"--nonlinearity={config.model.nonlinearity}"
    if config.returns.with_vtrace and config.model.normalize_returns:
        yield "--with_vtrace beside --normalize_returns=True"
    if config.model.use_rnn and not config.model.actor_critic_share_weights:
        yield "--use_rnn with separate weights"  # its learner crashes on them
    if config.model.use_rnn and config.sequence_length < 2:
        yield "--use_rnn with a --recurrence of 1"
    if config.returns.with_vtrace and config.batch.recurrence not in (-1, config.batch.rollout):
        yield "--with_vtrace with a --recurrence other than --rollout"
    if any(policy.start.weights_only for policy in plan.policies):
        yield "--init_from"
    if plan.rank:
        yield "runs of several ranks"
    if is_watched:
        yield "progress callback"


def check(plan: Plan, is_watched: bool) -> None:
    extras.require("sample-factory", _FLAG)
    if lacks := list(_lacks(plan, is_watched)):
        text = (
            f"Sample Factory has no {', and no '.join(lacks)}. Leave that out, also where it "
            "comes from the env's preset, or use --engine=sf_brax."
        )
        raise UsageError(with_origins(text, plan.config))
    for name in plan.config.typed:
        if OPTIONS[name].in_sample_factory == "ignored":
            log.warning("--%s has no effect with %s.", name, _FLAG)
    if bound := plan.config.optimiser.max_stddev:  # Playground's presets set it
        log.warning(
            "--max_stddev=%g has no effect with %s, so the actions' noise can grow past it. "
            "Pass --max_stddev=0, or use --engine=sf_brax.",
            bound,
            _FLAG,
        )


def train(plan: Plan, claim: Claim, stop: StopRequest, run_log: RunLog) -> Ending:
    """The env is compiled and checked here first, while the disk is untouched."""
    config = plan.config
    env = prepared_env(plan, config.env.env_engine, lambda: not stop.signal)
    if stop.signal or env is None:
        return Ending(128 + (stop.signal or 0))
    if not isinstance(env, PreparedEnv):
        raise UsageError(env.text)
    if env.shape.privileged_size:
        raise UsageError(
            f"{config.env.env} has privileged observations, and Sample Factory has no critic for "
            "them. Use --engine=sf_brax."
        )
    from sf_brax.tools.sample_factory.runner import run

    claim.directory.claim(config.run.restart_behavior)
    config_file.write(config.folder, claim.document)
    settings_file.write(config.folder, config, env)
    env_code.keep(config.folder, env_spec(config.env), min(x.env_steps for x in plan.policies))
    for policy in plan.policies:
        if policy.resumed:
            policy.resumed.set_aside_passed_over()
    run_log.append_to(claim.directory.log_path if config.report.log_to_file else None)
    log.info("Training in %s with Sample Factory's runner", config.folder)
    if not run(plan, stop, lambda: config_file.write(config.folder, claim.document)):
        log.error(text := "Sample Factory failed: its log above says why.")
        return Ending(ExitCode.FAILED, text)
    return Ending(128 + stop.signal if stop.signal else ExitCode.FINISHED)
