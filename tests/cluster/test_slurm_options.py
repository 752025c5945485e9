"""Templates' resources, and shells that srun starts, on the real Slurm."""

import os
import pty
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.cluster.conftest import write_sweep
from tests.cluster.local_slurm import until

CASES = [  # a template's options, the typed flags, and all that the job then asks for
    ("--cpus-per-gpu=3", {}, "CpusPerTres=gpu:3 TresPerNode=gpu:1"),
    ("--gpus 1 --cpus-per-gpu 3", {}, "CpusPerTres=gpu:3 TresPerJob=gpu:1"),
    ("-G1 -c 2  # or --cpus-per-gpu=3", {}, "CPUs/Task=2 TresPerJob=gpu:1"),
    ("-n1 --gpus-per-task=1 -c3", {}, "CPUs/Task=3 TresPerTask=gpu:1"),
    (
        "--gpus=2 --cpus-per-gpu=3 --mem-per-gpu=9M",
        {"slurm_gpus_per_job": 1, "slurm_cpus_per_job": 2, "slurm_mem": "50M"},
        "CPUs/Task=2 TresPerNode=gpu:1",
    ),
]


def resources(job):
    asked = {k: re.sub(r"gres[:/]", "", v).replace("=", ":") for k, v in job.items()}
    words = {f"{k}={v}" for k, v in asked.items() if "Tres" in k and "gpu" in v}
    return words | {f"CPUs/Task={job['CPUs/Task']}"} - {"CPUs/Task=1"}


def test_a_template_may_ask_for_resources_in_other_words(cluster, launch):
    write_sweep()
    for index, (options, flags, wanted) in enumerate(CASES):
        Path("job.sh").write_text(f"#SBATCH --hold\n#SBATCH {options}\n$CMD\n")
        flags = flags | {"slurm_sbatch_template": "job.sh", "experiment_suffix": index}
        result = launch(backend="slurm", **flags)
        assert result.code == 0, result.err
        job = cluster.job(re.search(r"Submitted job (\d+)", result.err)[1])
        assert resources(job) == set(wanted.split()), options
    assert job["MinMemoryNode"] == "50M"


def test_a_command_typed_into_sruns_shell_trains_alone_and_a_step_does_not(cluster, tmp_path):
    Path("rank.py").write_text(
        "import os, sys\nfrom sf_brax.config.rank import find_rank\nrank = find_rank(os.environ)\n"
        "print(rank and rank.count, file=open(sys.argv[1], 'a'))"
    )
    probe = shlex.join([sys.executable, "rank.py"])
    typed = f"{probe} typed; srun --overlap -n2 {probe} step </dev/null; exit\n"
    for command, keys in [("bash --norc", typed), (f"sh -c '{probe} script; sleep 2'", "")]:
        ours, theirs = pty.openpty()
        words = ["srun", "-n2", "--pty", *shlex.split(command)]
        with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs) as srun:
            try:
                if keys:
                    while b"bash" not in os.read(ours, 4096):  # its prompt
                        pass
                    os.write(ours, keys.encode())
                until(lambda srun=srun: srun.poll() is not None, 120)
            finally:
                srun.kill()
                os.close(ours)
                os.close(theirs)
    said = {name: (tmp_path / name).read_text().split() for name in ("typed", "step", "script")}
    assert said["typed"] == ["None"] and said["step"] == ["2", "2"] and {*said["script"]} == {"2"}
