"""The actor and the critic each read some groups of an env's observations.

A batch's observation holds the actor's groups in their order, and then the critic's if those are
others. A group that both read is there twice, and one that neither reads is never computed.
"""

from collections.abc import Sequence

from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, suggestion

STATE = "state"  # also what an observation is called that is not a dictionary
PRIVILEGED = "privileged_state"
Names = tuple[str, ...]


def _check(spec: EnvSpec, flag: str, named: Names, groups: Sequence[str]) -> None:
    for name in named:
        if name not in groups:
            raise UsageError(
                f"{flag}: {spec} has no group of observations {name!r}.{suggestion(name, groups)} "
                f"It has {', '.join(groups)}."
            )
        if named.count(name) > 1:
            raise UsageError(f"{flag} names {name} twice.")


def readers(spec: EnvSpec, groups: Sequence[str], hides: bool = True) -> tuple[Names, Names]:
    """Return the actor's groups, and the critic's, which are none if it reads the same.

    With `hides`, a group called `privileged_state` is the critic's unless the flags say otherwise.
    """
    _check(spec, "--actor_obs", spec.actor_obs, groups)
    _check(spec, "--critic_obs", spec.critic_obs, groups)
    private = (PRIVILEGED,) if hides and PRIVILEGED in groups else ()
    actor = spec.actor_obs or tuple(name for name in groups if name not in private)
    critic = spec.critic_obs or private
    return actor, () if critic == actor else critic
