"""The batch script of one job array, around the user's template."""

import itertools
import re
import shlex
import signal
import string
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sf_brax.errors import UsageError
from sf_brax.tools.cluster import directives
from sf_brax.tools.cluster.ledger import Ledger, Submission
from sf_brax.tools.cluster.locate import absolute
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.settings import SlurmSettings
from sf_brax.tools.cluster.text_file import read_text

# Paths reach the template as variables, which stay text however it quotes $CMD.
_COMMAND = '"$SF_BRAX_PYTHON" -m sf_brax.cluster.task "$SF_BRAX_SWEEP" {} "$SF_BRAX_RUN" {:g}'
_BODY = """
export SF_BRAX_PYTHON={python}
export SF_BRAX_SWEEP={folder}
export SF_BRAX_SCRIPT={script}
export SF_BRAX_RUN=$((SLURM_ARRAY_TASK_ID + {offset}))
# Not SLURM_JOB_ID: in an array's last task, that names the whole array.
task=${{SLURM_ARRAY_JOB_ID}}_${{SLURM_ARRAY_TASK_ID}}
state=$SF_BRAX_SWEEP/state/$SF_BRAX_RUN
terminated=false
rm -f "$state.stop" "$state.exit"
trap 'echo SIGUSR1 >"$state.stop"' USR1
trap 'terminated=true; echo SIGTERM >"$state.stop"' TERM

(
trap : USR1
trap 'exit 143' TERM
{template}
) &
child=$!
while kill -0 $child 2>/dev/null; do wait $child || true; done

code=$(cat "$state.exit" 2>/dev/null || echo 1)
if [[ $code == {requeue} ]] && ! $terminated; then
    # Requeueing a task that has just been cancelled would bring it back.
    if [[ $(squeue --noheader --jobs="$task" --format=%T) != COMPLETING ]]; then
        echo "Requeueing $task"
        scontrol requeue "$task"
    fi
fi
exit "$code"
"""


@dataclass(frozen=True)
class Template:
    shebang: str = "#!/bin/bash"
    directives: tuple[str, ...] = ()
    body: str = "$CMD"


def read_template(name: str | None) -> Template:
    """A template without `$CMD` is a preamble, and the run follows it."""
    if name is None:
        return Template()
    path = absolute(name)
    lines = read_text(path).strip().split("\n")
    shebang = lines.pop(0) if lines[0].startswith("#!") else Template.shebang
    if not re.search(r"\b(ba)?sh\b", shebang):
        raise UsageError(f"{path} must be a bash script, but it starts with {shebang!r}.")
    sbatch = tuple(line for line in lines if line.startswith("#SBATCH"))
    lines = [line for line in lines if line not in sbatch]
    code = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    if "CMD" not in string.Template(code).get_identifiers():
        lines.append("$CMD")
    template = Template(
        shebang if "bash" in shebang else Template.shebang, sbatch, "\n".join(lines)
    )
    text = string.Template(template.body).safe_substitute()
    syntax = subprocess.run(
        ["/bin/bash", "-n"], input=text, capture_output=True, encoding="utf-8", errors="replace"
    )
    if syntax.stderr or "\0" in text:
        raise UsageError(f"{path} is not a valid bash script: {' '.join(syntax.stderr.split())}")
    return template


def check_paths(*paths: Path) -> None:
    for path in paths:
        if "\\" in str(path) or not str(path).isprintable():
            raise UsageError(
                f"Slurm cannot log to {str(path)!r}, which has a backslash or an unprintable "
                "character. Choose another name, --train_dir or --slurm_workdir."
            )


def ranges(numbers: Sequence[int]) -> str:
    """Write ascending numbers in the form `0-3,7`."""
    groups = itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in group] for _, group in groups]
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _resources(settings: SlurmSettings) -> tuple[list[str], list[str]]:
    """Return the default options, which a template overrides, and those that were typed."""
    typed = {
        "partition": settings.slurm_partition,
        "account": settings.slurm_account,
        "qos": settings.slurm_qos,
        "time": settings.slurm_time,
        "mem": settings.slurm_mem,
    }
    defaults, chosen = [], [f"--{name}={value}" for name, value in typed.items() if value]
    cpus = f"--cpus-per-task={settings.cpus}"
    if settings.slurm_cpus_per_job or settings.slurm_cpus_per_gpu:
        chosen.append(cpus)
    else:
        defaults.append(cpus)
    if settings.gpus:
        (chosen if settings.slurm_gpus_per_job else defaults).append(f"--gres=gpu:{settings.gpus}")
    return defaults, chosen


@dataclass(frozen=True)
class Script:
    text: str
    command: list[str]  # submits it; the options are repeated, to beat any SBATCH_* variable


def render(
    manifest: Manifest,
    submission: Submission,
    settings: SlurmSettings,
    template: Template,
    throttle: int | None,
    after: Sequence[str],
) -> Script:
    """`after` are the jobs that must end first."""
    ledger = Ledger(manifest)
    tasks = ranges([index - submission.offset for index in submission.runs])
    defaults, options = _resources(settings)
    theirs = [directives.without_rivals(line, options) for line in template.directives]
    defaults = [option for option in defaults if not directives.has_rival(theirs, option)]
    options += [
        f"--job-name={manifest.tag}",
        f"--array={tasks}%{throttle}" if throttle else f"--array={tasks}",
        f"--output={str(ledger.log_prefix(submission)).replace('%', '%%')}%a.out",
        "--open-mode=append",
        "--requeue",
        f"--signal=B:USR1@{settings.warning_seconds}",
        *([f"--dependency=afterany:{':'.join(after)}"] if after else []),
    ]
    variables = {
        "CMD": _COMMAND.format(submission.number, settings.timeout_seconds),
        "FILENAME": '"$SF_BRAX_SCRIPT"',
        "PARTITION": f"-p {settings.slurm_partition} " if settings.slurm_partition else "",
        "GPU": settings.gpus,
        "CPU": settings.cpus,
        "TIMEOUT": 0,  # turns off Sample Factory's resubmission, which would repeat the whole array
    }
    header = [
        template.shebang,
        *(f"#SBATCH {option}" for option in defaults),
        *(string.Template(line).safe_substitute(variables) for line in theirs),
        *(f"#SBATCH {shlex.quote(option)}" for option in options),
        "",
        *(
            f"# Task {index - submission.offset}: "
            + shlex.join([manifest.sweep.runs[index].module, *manifest.arguments(index)])
            .encode("unicode_escape")
            .decode()
            for index in submission.runs[:100]
        ),
    ]
    body = _BODY.format(
        python=shlex.quote(sys.executable),
        folder=shlex.quote(str(manifest.folder)),
        script=shlex.quote(str(ledger.script(submission))),
        offset=submission.offset,
        template=string.Template(template.body).safe_substitute(variables),
        requeue=128 + signal.SIGUSR1,
    )
    command = ["sbatch", "--parsable", *options, str(ledger.script(submission))]
    return Script("\n".join([*header, body]), command)
