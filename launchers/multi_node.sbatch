#!/bin/bash
# One run on several nodes, with one rank per task. Arguments go to sf_brax.train:
#   sbatch --nodes=4 launchers/multi_node.sbatch --env=humanoid --train_for_env_steps=1e10
# PYTHON is the interpreter, and MAX_RESTARTS bounds the restarts after a lost rank.
#SBATCH --job-name=sf_brax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:1
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

max_restarts=${MAX_RESTARTS:-3}
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK # some releases of srun do not inherit it

# A warning reaches this shell alone, and srun passes it on to the ranks. So it does with SIGUSR2,
# which stands in for SIGTERM: srun would answer that by killing the ranks before they had saved.
step='' warned=false terminated=false
trap 'warned=true; kill -USR1 $step 2>/dev/null' USR1
trap 'terminated=true; kill -USR2 $step 2>/dev/null' TERM

code=1
for ((restarts = 0; ; restarts++)); do
    # Only the very first start may clear an old run, or go back to its best checkpoint.
    if ((restarts > 0 || ${SLURM_RESTART_COUNT:-0} > 0)); then
        set -- "$@" --restart_behavior=resume --load_checkpoint_kind=latest
    fi
    if $warned || $terminated; then break; fi
    srun --kill-on-bad-exit=0 "${PYTHON:-python}" -m sf_brax.train "$@" &
    step=$!
    while kill -0 $step 2>/dev/null; do wait $step; done
    wait $step
    code=$?
    # Finished, bad input, or a SIGTERM that went straight to the ranks. 138 is such a warning.
    if ((code == 0 || code == 2 || code == 143)) || $terminated; then exit $code; fi
    if ((code == 138)) || $warned; then break; fi
    if ((restarts >= max_restarts)); then
        echo "The run ended with exit code $code, and MAX_RESTARTS=$max_restarts is used up."
        exit 1
    fi
    echo "The run ended with exit code $code. Restart $((restarts + 1)) of $max_restarts..."
    sleep 2 # if the whole job is being ended, its SIGTERM arrives meanwhile
done

if ! $terminated; then
    echo "Requeueing job $SLURM_JOB_ID"
    scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
fi
exit $code
