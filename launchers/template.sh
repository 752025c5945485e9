#!/bin/bash
# An example for --slurm_sbatch_template. Every task of the array runs it.
# Directives here replace the launcher's defaults, and typed flags replace these.
#SBATCH --mem=3G

# Load modules or activate an environment here. To leave the launcher's Python for that one:
#   export SF_BRAX_PYTHON=python
echo "Run $SF_BRAX_RUN is on $(hostname), with $CPU cores and $GPU GPUs"

$CMD
