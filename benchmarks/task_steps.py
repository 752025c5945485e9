"""The step of each built-in task, and of Go1Getup, beside `mujoco.batch` on the same model.

Both run on one thread, and are timed in CPU time, as `benchmarks.robots` describes. `--cases` takes
other robots, such as `recover:go2.urdf`.
"""

from pathlib import Path

from benchmarks.robots import main

EXAMPLES = Path(__file__).parents[1] / "examples"
CASES = [
    f"motion:{EXAMPLES / 'pup_dance.toml'}",
    f"recover:{EXAMPLES / 'pup.urdf'}",
    f"lift:{EXAMPLES / 'picker.urdf'}",
    "go1_full",
]

if __name__ == "__main__":
    main(CASES, __doc__)
