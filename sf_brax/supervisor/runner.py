"""The runner starts generations of workers until training is over, or beyond saving."""

import logging
import time

from sf_brax.envs.prepare import PreparedEnv, fall_back
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.processes.signals import StopRequest
from sf_brax.runs.profile import Profile
from sf_brax.runs.recorder import Recorder
from sf_brax.supervisor.compiling import prepared_env
from sf_brax.supervisor.ending import Ending, ExitCode
from sf_brax.supervisor.peers import Peers
from sf_brax.supervisor.plan import Plan
from sf_brax.supervisor.policy_run import PolicyRun
from sf_brax.supervisor.population import Population
from sf_brax.workers.job import Job
from sf_brax.workers.messages import Cause, Failure

log = logging.getLogger(__name__)
_STOP_GRACE = 3.0  # seconds for a learner to end its update


class Runner:
    def __init__(self, plan: Plan, stop: StopRequest, recorder: Recorder, peers: Peers) -> None:
        self._plan, self._config, self._stop = plan, plan.config, stop
        self._recorder, self._peers = recorder, peers
        self._runs = list(map(PolicyRun, plan.policies, recorder.policies))
        self._population = Population(plan.config, self._runs)
        self._engine = plan.config.env.env_engine
        self._env: PreparedEnv | None = None
        self._ending: Ending | None = None
        self._profile = Profile()

    def run(self) -> Ending:
        """Train to the end. A `UsageError` is raised only while the disk is still untouched."""
        try:
            while self._goes_on():
                with self._profile.time("main_loop" if self._env else "compile"):
                    self._advance(self._env) if self._env else self._prepare()
            ending = self._wind_down()
        finally:
            for run in self._runs:
                run.kill()
            saved = self._recorder.finish(hurried=self._stop.is_requested)
        if self._recorder.is_open:
            log.info("%s", self._profile.tree("Runner"))
            log.info("%s", self._recorder.collected_line())
        if ending.is_failure:
            log.error("Training failed. %s", ending.text)
        return ending if saved else Ending(ExitCode.FAILED, "The last checkpoint was not saved.")

    def _goes_on(self) -> bool:
        self._ending = self._ending or self._reason_to_end()
        return self._ending is None

    def _reason_to_end(self) -> Ending | None:
        seconds = self._recorder.training_seconds() if self._peers.is_first else 0
        is_over = self._stop.had_enough or seconds > self._config.run.train_for_seconds
        if self._all_finished or is_over:
            return Ending(ExitCode.FINISHED)
        ending = self._peers.ending()
        if self._stop.signal:
            log.info("Received %s: saving and stopping...", self._stop.signal.name)
            return Ending(128 + self._stop.signal)
        return ending

    @property
    def _all_finished(self) -> bool:
        return all(run.finished for run in self._runs)

    def _wind_down(self) -> Ending:
        assert self._ending is not None
        self._peers.announce(self._ending)
        working = [run for run in self._runs if run.has_workers]
        for run in working:
            run.order_stop()
        deadline = time.monotonic() + _STOP_GRACE
        failures = [run.stop(deadline) for run in working]
        if self._ending.is_failure:
            return self._ending
        if self._all_finished:
            return Ending(ExitCode.FINISHED)
        return next((Ending(ExitCode.FAILED, f.text) for f in failures if f), self._ending)

    def _prepare(self) -> None:
        result = prepared_env(self._plan, self._engine, self._goes_on)
        if isinstance(result, Failure):
            self._recover(self._runs[0], result)
        elif result:
            self._env = result
            self._population.meet(result.shape)

    def _advance(self, env: PreparedEnv) -> None:
        """Poll each policy's workers once, and start those that are missing."""
        unfinished = [run for run in self._runs if not run.finished]
        for run in unfinished:
            if not run.has_workers and not self._launch(run, env):
                return
            failure = run.poll(len(unfinished)) or self._peers.failure()
            if run.finished:
                self._retire(run)
            elif failure:
                self._on_failure(run, failure)
                return
        if not self._recorder.is_open and all(run.is_ready for run in unfinished):
            self._recorder.open(env)
            self._population.begin()
        if self._recorder.is_open:
            for run in unfinished:
                run.let_run()
            self._population.review()
            self._recorder.tick()

    def _launch(self, run: PolicyRun, env: PreparedEnv) -> bool:
        start = self._peers.meet(run.start, self._goes_on)
        if start is None:
            return False
        cores, gpu = self._plan.share(run.policy)
        group, on_gpu = self._peers.group(), self._plan.on_gpu
        place, replay = (run.policy, group, gpu), run.record.replay(env.shape)
        job = Job(run.config, env, on_gpu, start, cores, *place, shaping=run.shaping, replay=replay)
        run.launch(job)
        return True

    def _retire(self, run: PolicyRun) -> None:
        """Stop a finished policy's workers. The last one to finish is stopped with the run."""
        if not self._all_finished:
            run.stop(time.monotonic() + _STOP_GRACE)
            run.record.retire()

    def _on_failure(self, run: PolicyRun, failure: Failure) -> None:
        if failure.cause is Cause.RANK:
            failure = self._peers.explain(failure, self._goes_on)
        run.kill()
        if not (run.finished or self._ending):
            self._recover(run, failure)
            if not self._ending:
                self._peers.report(failure)

    def _recover(self, run: PolicyRun, failure: Failure) -> None:
        """Prepare for the next generation of workers, or end the run."""
        if failure.cause is Cause.KERNEL:
            fall_back(env_spec(self._config.env), self._engine, failure.text)
            self._engine, self._env = "xla", None
            for other in self._runs:  # their kernel is the same
                other.kill()
            return
        if failure.cause is Cause.USAGE and not self._recorder.is_open:
            raise UsageError(failure.text)
        if failure.cause is not Cause.CRASH:
            self._ending = Ending(ExitCode.FAILED, failure.text)
            return
        log.error("%s", failure.text)
        if self._env and not self._peers.is_first:
            return  # only rank 0 sees progress, so it alone counts the restarts
        limit = self._config.report.max_restarts
        run.failures.append(failure)
        if len(run.failures) > limit:
            text = f"--max_restarts={limit} is used up. First cause: {run.failures[0].text}"
            self._ending = Ending(ExitCode.FAILED, text)
            return
        whose = f" of policy {run.policy}" if len(self._runs) > 1 else ""
        log.warning(
            "Restarting the workers from frame %d (restart %d of %d)%s",
            *(run.env_steps, len(run.failures), limit, whose),
        )
        run.record.restart(run.env_steps)
