"""The Slurm backend: a sweep's runs as job arrays."""

import itertools
import logging
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sf_brax.errors import UsageError
from sf_brax.files import write_atomically
from sf_brax.tools.cluster import script, slurm
from sf_brax.tools.cluster.ledger import Ledger, Submission
from sf_brax.tools.cluster.locate import absolute
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.settings import LaunchRequest
from sf_brax.tools.cluster.slurm import SlurmError
from sf_brax.tools.cluster.states import RunState
from sf_brax.tools.cluster.trainers import Checked

log = logging.getLogger(__name__)


class Arrays:
    """The Slurm backend. Making it checks everything that can be checked, and writes nothing."""

    def __init__(
        self,
        request: LaunchRequest,
        manifest: Manifest,
        configs: Mapping[int, Checked],
        environment: Mapping[str, str],
    ) -> None:
        self._request, self._settings, self._manifest = request, request.slurm, manifest
        self._indices, self._environment = list(configs), environment
        self._ledger = Ledger(manifest)
        workdir = self._settings.slurm_workdir
        self._workdir = str(absolute(workdir)) if workdir else ""
        script.check_paths(absolute(workdir) if workdir else manifest.folder)
        self._template = script.read_template(self._settings.slurm_sbatch_template)
        wants_gpu = any(config.placement.device == "gpu" for config in configs.values())
        if wants_gpu and not (self._settings.gpus or self._template.directives):
            raise UsageError("The sweep has --device=gpu, but --slurm_gpus_per_job is 0.")
        try:
            self._size = slurm.array_size(environment)
        except (SlurmError, UsageError):
            if not self._settings.slurm_print_only:
                raise
            self._size = slurm.DEFAULT_ARRAY_SIZE
            log.warning("Slurm does not answer, so MaxArraySize is taken to be %d.", self._size)

    def submit(self, active: Sequence[RunState]) -> None:
        """Slurm throttles each array alone, so one that would exceed the limit waits its turn."""
        limit, first = self._request.sweep.max_parallel, self._ledger.next_number()
        ahead, jobs = len(active), sorted({state.job for state in active if state.job})
        blocks = itertools.groupby(self._indices, key=lambda index: index // self._size)
        for number, (block, indices) in enumerate(blocks, first):
            submission = Submission(number, "slurm", [*indices], block * self._size, self._workdir)
            ahead += len(submission.runs)
            after = jobs if limit and ahead > limit else []
            batch = script.render(
                self._manifest, submission, self._settings, self._template, limit, after
            )
            if self._settings.slurm_print_only:
                print(f"{batch.text}\n# Submitted by: {shlex.join(batch.command)}\n", flush=True)
                job = f"JOB{number}"
            else:
                time.sleep(self._request.sweep.pause_between if number > first else 0)
                job = self._submit(submission, batch)
            jobs = [job] if after else [*jobs, job]

    def _submit(self, submission: Submission, batch: script.Script) -> str:
        path = self._ledger.script(submission)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, batch.text.encode(errors="surrogateescape"))
        self._ledger.record(submission)  # first, since a task may start before `sbatch` returns
        try:
            job = slurm.submit(batch.command, self._environment)
        except SlurmError as error:
            left = len(self._indices) - self._indices.index(submission.runs[0])
            raise SlurmError(
                f"{error}. Runs not submitted: {left}. Launch again to submit them."
            ) from None
        self._ledger.record(replace(submission, job=job))
        log.info(
            "Submitted job %s (runs: %d), with logs in %s", job, len(submission.runs), path.parent
        )
        return job
