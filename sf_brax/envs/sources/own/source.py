"""This source loads a user's JAX env, which is named as `module:Class` or `file.py:Class`."""

from typing import Any

from sf_brax.config import reference
from sf_brax.config.env_settings import BRAX_PIPELINES, OWN_PIPELINE
from sf_brax.envs.arguments import Constants
from sf_brax.envs.source import Brought, JaxSource
from sf_brax.envs.sources.own import making
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError


class Own(JaxSource):
    origin, family = "the JAX env", "own"
    takes_any_arguments = is_users_code = True

    def claims(self, name: str) -> bool:
        return ":" in name

    def parts(self, name: str) -> tuple[str, str]:
        return reference.split("--env", name)

    def pipelines(self, name: str) -> tuple[str, ...]:
        return (OWN_PIPELINE, *BRAX_PIPELINES)

    def check_exists(self, spec: EnvSpec) -> None:
        reference.check_exists("--env", self.parts(spec.name)[0], spec.folder)

    def listing(self) -> str:
        return (
            "Your own\n  file.py:Class, package.module:Class    a Brax env, or any JAX env like it"
        )

    def brought(self, spec: EnvSpec) -> Brought:
        with reference.working_in(spec.folder):
            if not (task := making.task_of(spec)):
                return making.brought(spec)
            from sf_brax.envs.sources.tasks.building import preset_of, record_of

            brought = preset_of(task, record_of(task, spec))
        return brought._replace(tables=("task", "robot", "task_tuned", *brought.tables))

    def task_env(self, spec: EnvSpec, inputs: Constants) -> Any:
        with reference.working_in(spec.folder):
            if not (task := making.task_of(spec)):
                return None
            from sf_brax.envs.sources.tasks.building import env_of

            return env_of(task, spec, inputs)

    def load(self, spec: EnvSpec, inputs: Constants) -> Any:
        from sf_brax.envs.sources.own.checked import CheckedEnv
        from sf_brax.envs.sources.randomised import named_randomiser
        from sf_brax.envs.sources.thinned import ThinnedEnv

        if of_a_task := self.task_env(spec, inputs):
            return ThinnedEnv(of_a_task, named_randomiser(spec), **inputs.usual())
        with reference.working_in(spec.folder):
            env = making.build(spec, inputs)
        inputs.tell_progress(unwrapped := getattr(env, "unwrapped", env))
        if spec.pipeline not in (OWN_PIPELINE, runs_on := getattr(env, "backend", spec.pipeline)):
            raise UsageError(
                f"{spec.short_name} was given the pipeline {spec.pipeline!r}, and runs on "
                f"{runs_on!r}. Pass its argument 'backend' on to PipelineEnv, or leave the "
                "pipeline out."
            )
        return ThinnedEnv(CheckedEnv(env, spec), named_randomiser(spec), unwrapped)
