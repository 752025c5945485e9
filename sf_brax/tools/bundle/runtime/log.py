"""The log is a CSV file with a row for each control step."""

import contextlib
import csv
import itertools
import time
from pathlib import Path

import numpy as np

from .interface import About, Array, Motors, Sensors, readings, upgraded

VERSION = 1
FOLDER = "logs"  # within the bundle's
_POSE = "x", "y", "z", "qw", "qx", "qy", "qz"


def _cells(values: Array, size: int) -> list[str]:
    """A reading that is missing or malformed is written as `nan`."""
    is_whole = values is not None and np.shape(values) == (size,)
    return [f"{x:.7g}" for x in values] if is_whole else ["nan"] * size


class Log:
    """A disk that fills up ends the log, which `error` then tells, and not the run."""

    def __init__(self, path: Path, about: About) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.error = path, ""
        self._file = path.open("x", encoding="utf-8", newline="")
        self._writer, self._start = csv.writer(self._file), np.nan
        names = [joint["name"] for joint in about["joints"]]
        header = ["version", "time", "state", *(f"command/{axis}" for axis in about["commands"])]
        self._imu, self._is_tracking = readings(about), "object" in upgraded(about)["skill"]
        for name, axes in self._imu.items():
            header += [f"{'gyro' if name == 'angular_velocity' else name}/{x}" for x in axes]
        header += [f"object/{axis}" for axis in _POSE] * self._is_tracking
        header += [
            f"{x}/{name}" for x in ("angle", "speed", "target", "kp", "kd") for name in names
        ]
        self._write(header)

    @classmethod
    def in_folder(cls, folder: Path, about: About) -> "Log":
        """Name the file after the time, and number it if that name is taken."""
        stem = time.strftime("%Y%m%d-%H%M%S")
        folder.mkdir(exist_ok=True)
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                log = cls(folder / (f"{stem}-{number}.csv" if number > 1 else f"{stem}.csv"), about)
                break
        return log

    def _write(self, row: list[str]) -> None:
        try:
            if not self.error:
                self._writer.writerow(row)
                self._file.flush()
        except OSError as error:
            self.error = str(error.strerror)

    def add(
        self, now: float, state: str, command: Array, sensors: Sensors | None, motors: Motors
    ) -> None:
        self._start = now if np.isnan(self._start) else self._start
        row = [str(VERSION), f"{now - self._start:.6f}", state, *_cells(command, len(command))]
        for name, axes in self._imu.items():
            row += _cells(getattr(sensors, name, None), len(axes))
        if self._is_tracking:
            tracked = getattr(sensors, "tracked", None)
            row += _cells(getattr(tracked, "position", None), 3)
            row += _cells(getattr(tracked, "orientation", None), 4)
        joints = len(motors.targets)
        for name in ("joint_positions", "joint_velocities"):
            row += _cells(getattr(sensors, name, None), joints)
        self._write(row + [cell for values in motors for cell in _cells(values, joints)])

    def close(self) -> None:
        with contextlib.suppress(OSError):  # `error` has it already.
            self._file.close()
