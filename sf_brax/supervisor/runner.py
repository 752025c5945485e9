"""Runs generations of workers until training is finished, interrupted or beyond saving."""

import logging
import time

from sf_brax.envs.prepare import PreparedEnv, fall_back
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.processes.signals import StopRequest
from sf_brax.runs.profile import Profile
from sf_brax.runs.recorder import Recorder
from sf_brax.supervisor.compiling import prepared_env
from sf_brax.supervisor.ending import Ending, ExitCode
from sf_brax.supervisor.peers import Peers
from sf_brax.supervisor.plan import Plan
from sf_brax.supervisor.population import Population
from sf_brax.supervisor.trainee import Trainee
from sf_brax.workers.job import Job
from sf_brax.workers.messages import Cause, Failure

log = logging.getLogger(__name__)
_STOP_GRACE = 3.0  # seconds for a learner to end its update


class Runner:
    def __init__(self, plan: Plan, stop: StopRequest, recorder: Recorder, peers: Peers) -> None:
        self._plan, self._config, self._stop = plan, plan.config, stop
        self._recorder, self._peers = recorder, peers
        self._trainees = list(map(Trainee, plan.policies, recorder.policies))
        self._population = Population(plan.config, self._trainees)
        self._engine = plan.config.env.env_engine
        self._env: PreparedEnv | None = None
        self._ending: Ending | None = None
        self._profile = Profile()

    def run(self) -> Ending:
        """Raises `UsageError` only while the disk is still untouched."""
        try:
            while self._goes_on():
                with self._profile.time("main_loop" if self._env else "compile"):
                    self._advance(self._env) if self._env else self._prepare()
            ending = self._wind_down()
        finally:
            for trainee in self._trainees:
                trainee.kill()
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
        return all(trainee.finished for trainee in self._trainees)

    def _wind_down(self) -> Ending:
        assert self._ending is not None
        self._peers.announce(self._ending)
        working = [trainee for trainee in self._trainees if trainee.has_workers]
        for trainee in working:
            trainee.order_stop()
        deadline = time.monotonic() + _STOP_GRACE
        failures = [trainee.stop(deadline) for trainee in working]
        if self._ending.is_failure:
            return self._ending
        if self._all_finished:
            return Ending(ExitCode.FINISHED)
        return next((Ending(ExitCode.FAILED, f.text) for f in failures if f), self._ending)

    def _prepare(self) -> None:
        result = prepared_env(self._plan, self._engine, self._goes_on)
        if isinstance(result, Failure):
            self._recover(self._trainees[0], result)
        elif result:
            self._env = result
            self._population.meet(result.shape)

    def _advance(self, env: PreparedEnv) -> None:
        """One tick."""
        unfinished = [trainee for trainee in self._trainees if not trainee.finished]
        for trainee in unfinished:
            if not trainee.has_workers and not self._launch(trainee, env):
                return
            failure = trainee.poll(len(unfinished)) or self._peers.failure()
            if trainee.finished:
                self._retire(trainee)
            elif failure:
                self._on_failure(trainee, failure)
                return
        if not self._recorder.is_open and all(trainee.is_ready for trainee in unfinished):
            self._recorder.open()
            self._population.begin()
        if self._recorder.is_open:
            for trainee in unfinished:
                trainee.let_run()
            self._population.review()
            self._recorder.tick()

    def _launch(self, trainee: Trainee, env: PreparedEnv) -> bool:
        start = self._peers.meet(trainee.start, self._goes_on)
        if start is None:
            return False
        cores, gpu = self._plan.share(trainee.policy)
        team, on_gpu = self._peers.team(), self._plan.on_gpu
        own = trainee.shaping, trainee.record.replay(env.shape)
        place = trainee.policy, team, gpu
        trainee.launch(Job(trainee.config, env, on_gpu, start, cores, *place, *own))
        return True

    def _retire(self, trainee: Trainee) -> None:
        """The last one to finish is stopped with the run."""
        if not self._all_finished:
            trainee.stop(time.monotonic() + _STOP_GRACE)
            trainee.record.retire()

    def _on_failure(self, trainee: Trainee, failure: Failure) -> None:
        if failure.cause is Cause.RANK:
            failure = self._peers.explain(failure, self._goes_on)
        trainee.kill()
        if not (trainee.finished or self._ending):
            self._recover(trainee, failure)
            if not self._ending:
                self._peers.report(failure)

    def _recover(self, trainee: Trainee, failure: Failure) -> None:
        """Prepare for the next generation of workers, or end the run."""
        if failure.cause is Cause.KERNEL:
            fall_back(EnvSpec.of(self._config.env), self._engine, failure.text)
            self._engine, self._env = "xla", None
            for other in self._trainees:  # their kernel is the same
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
        trainee.failures.append(failure)
        if len(trainee.failures) > limit:
            text = f"--max_restarts={limit} is used up. First cause: {trainee.failures[0].text}"
            self._ending = Ending(ExitCode.FAILED, text)
            return
        whose = f" of policy {trainee.policy}" if len(self._trainees) > 1 else ""
        log.warning(
            "Restarting the workers from frame %d (restart %d of %d)%s",
            *(trainee.env_steps, len(trainee.failures), limit, whose),
        )
        trainee.record.restart(trainee.env_steps)
