"""Runs the policy in this folder: python run.py

It needs NumPy, onnxruntime and MuJoCo. All that it knows of the robot is in policy.json, and
runtime/kinds.py leads to the states that it goes through. To drive a Go2 or a G1, add --robot
unitree --interface NAME. To drive another robot, replace the class `Simulation` below.
"""

import argparse
import contextlib
import gc
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

if not __package__:  # The folder `runtime` is beside this file.
    sys.path.insert(0, str(Path(__file__).parent))

from sf_brax.tools.bundle.runtime import interface, simulation
from sf_brax.tools.bundle.runtime.controller import Controller
from sf_brax.tools.bundle.runtime.inputs import Joystick, Keys, Operator
from sf_brax.tools.bundle.runtime.interface import About, Array, Motors, Refused, Sensors, Tracked
from sf_brax.tools.bundle.runtime.kinds import machine_of
from sf_brax.tools.bundle.runtime.log import FOLDER, Log
from sf_brax.tools.bundle.runtime.machine import Machine, Plan
from sf_brax.tools.bundle.runtime.pacing import Pacer
from sf_brax.tools.bundle.runtime.pairing import described
from sf_brax.tools.bundle.runtime.signals import Signals
from sf_brax.tools.bundle.runtime.unitree import Unitree

__all__ = [
    "Controller",
    "Log",
    "Motors",
    "Sensors",
    "Signals",
    "Simulation",
    "Tracked",
    "described",
    "drive",
    "main",
]
UNATTENDED_SECONDS = 10.0


# ------------------------------------------------------------------------------------------------
# YOUR ROBOT GOES HERE, in place of this class.
class Simulation(simulation.Simulation):
    """A robot has four methods. runtime/interface.py describes `Sensors` and `Motors`.

    now()          gives the time in seconds.
    read()         gives `Sensors`.
    write(motors)  sends `Motors`, and returns one control period after it last did.
    release()      hears that the robot is in its pose, and that the policy is about to start.
    """


# ------------------------------------------------------------------------------------------------
def _machine(
    robot: Any,
    controller: Controller,
    operator: Operator,
    signals: Signals,
    log: Log | None,
    plan: Plan,
) -> Machine:
    if plan.excite and hasattr(robot, "hang"):
        robot.hang()
    kind = machine_of(controller.about, has_recovery=plan.recovery is not None)
    return kind(robot, controller, operator, signals, log, plan)


def drive(
    robot: Any,
    controller: Controller,
    command: Array | Operator,
    seconds: float,
    signals: Signals | None = None,
    *,
    log: Log | None = None,
    **plan: Any,
) -> list[Array]:
    """The robot goes through its states, and follows the command or the operator.

    `plan` has any other fields of a `Plan`. However the run ends, the robot is left safe. The
    result is how far it was from what was asked at each step, if it can tell.
    """
    operator = command if isinstance(command, Operator) else Operator(controller.about, command)
    signals = signals or Signals()
    machine = _machine(robot, controller, operator, signals, log, Plan(seconds, **plan))
    machine.run()
    return machine.misses


_FLAGS_OF_SOME: dict[str, dict[str, Any]] = {  # A machine's FLAGS say which of these it takes.
    "command": {
        **{"type": float, "nargs": 3, "metavar": "V"},
        "help": "m/s forwards, m/s to the left, rad/s to the left",
    },
    "excite": {"action": "store_true", "help": "move a hanging robot gently, for sf-brax identify"},
    "clips": {"nargs": "+", "metavar": "NAME", "help": "play these in turn (default: all)"},
    "get_up": {"action": "store_true", "help": "the robot starts on the ground, and is to get up"},
    "fallen": {
        "choices": simulation.SIDES,
        "help": "in simulation, start on this side, and get up",
    },
    "goal": {
        **{"type": float, "nargs": 3, "metavar": "M", "dest": "command"},
        "help": "where to carry the object: x, y and z from the arm's base, in metres",
    },
}


def _parser(kind: type[Machine]) -> argparse.ArgumentParser:
    plain = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, epilog=kind.HELP, formatter_class=plain)
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # or -1e-1 is taken for a flag
    parser.set_defaults(command=None, excite=False, clips=(), get_up=False, fallen=None)
    add = parser.add_argument
    for name in kind.FLAGS:
        add(f"--{name}", **_FLAGS_OF_SOME[name])
    add(
        "--seconds", type=float, help=f"{kind.SECONDS} (default: 10, or until the operator ends it)"
    )
    add("--robot", choices=["unitree"], help="drive a Go2 or a G1")
    add("--interface", metavar="NAME", help="its network interface, or lo for unitree_mujoco")
    add("--keys", action="store_true", help="take keys, as on hardware, also in simulation")
    add("--gamepad", metavar="DEVICE", help="take a gamepad, such as /dev/input/js0")
    add("--log", type=Path, metavar="FILE", help=f"a new file (default: {FOLDER}/DATE-TIME.csv)")
    return parser


def _plan(args: argparse.Namespace, seconds: float, recovery: Controller | None = None) -> Plan:
    return Plan(seconds, args.excite, args.clips, recovery, args.get_up or bool(args.fallen))


def parse_flags(about: About, argv: list[str] | None = None) -> argparse.Namespace:
    kind = machine_of(about, has_recovery=bool(about.get("recovery")))
    args = (parser := _parser(kind)).parse_args(argv)
    args.command = args.command or kind.usual_command(about)
    if args.seconds is not None and not 0 < args.seconds < np.inf:
        parser.error("--seconds must be a positive number")
    if bool(args.robot) != bool(args.interface):
        parser.error("--robot unitree and --interface NAME go together")
    if args.excite and (any(args.command) or args.seconds):
        parser.error("--excite has its own motion and length. Leave out --command and --seconds")
    try:
        kind.check(about, args.command, _plan(args, UNATTENDED_SECONDS))
    except Refused as cause:
        parser.error(str(cause))
    return args


def _robot(
    about: About, args: argparse.Namespace, folder: Path, stack: contextlib.ExitStack
) -> Any:
    if args.fallen and (args.robot or not hasattr(Simulation, "fall")):
        raise Refused("--fallen is for the simulation. A real robot that lies takes --get_up")
    if args.robot:
        return stack.enter_context(contextlib.closing(Unitree(about, folder, args.interface)))
    robot = Simulation(about, folder)
    if args.fallen:
        robot.fall(args.fallen)
    return robot


def _operator(about: About, args: argparse.Namespace, robot: Any) -> Operator:
    """Hardware waits for whoever is at its gamepad or at the terminal."""
    is_simulated = isinstance(robot, simulation.Simulation)
    gamepads = [robot.read_gamepad] if hasattr(robot, "read_gamepad") else []
    try:
        gamepads += [Joystick(args.gamepad)] if args.gamepad else []
    except OSError as error:
        raise Refused(f"cannot read the gamepad {args.gamepad}: {error.strerror}") from None
    has_keys = args.keys or (not is_simulated and os.name == "posix" and os.isatty(0))
    operator = Operator(about, args.command, Keys(0) if has_keys else None, gamepads)
    if is_simulated and operator.is_there:
        robot.pacer = Pacer(about["control_seconds"])
    return operator


def _log(about: About, path: Path | None, folder: Path) -> Log:
    """A bundle in a folder that cannot be written logs to the temporary one."""
    try:
        if path:
            return Log(path, about)
        with contextlib.suppress(OSError):
            return Log.in_folder(folder / FOLDER, about)
        return Log.in_folder(Path(tempfile.mkdtemp()), about)
    except OSError as error:
        raise Refused(f"cannot start the log {error.filename}: {error.strerror}") from None


def _report(machine: Machine, log: Log) -> None:
    for line in machine.summary():
        print(line)
    print(f"The log is {log.path}" + f", but it ends early: {log.error}" * bool(log.error))
    if fault := machine.controller.fault:
        print(f"Stopped and {machine.ENDED}, because {fault}.", file=sys.stderr)


def _run(folder: Path, stack: contextlib.ExitStack) -> int:
    about, of_recovery = described(folder)
    args = parse_flags(about)
    robot = _robot(about, args, folder, stack)
    gains = getattr(robot, "locked_gains", {})
    controller = Controller(about := interface.with_locked(about, gains), folder)
    recovery = (
        Controller(interface.with_locked(of_recovery, gains), folder) if of_recovery else None
    )
    operator, signals = _operator(about, args, robot), Signals()
    log = stack.enter_context(contextlib.closing(_log(about, args.log, folder)))
    if operator.keys:
        stack.enter_context(operator.keys.unbuffered())
    seconds = args.seconds or (np.inf if operator.is_there else UNATTENDED_SECONDS)
    machine = _machine(robot, controller, operator, signals, log, _plan(args, seconds, recovery))
    operator.tell(machine.HELP)
    gc.freeze()  # A collection of all that was imported could miss a deadline.
    machine.run()
    with contextlib.suppress(OSError):  # The terminal may have closed.
        _report(machine, log)
    if controller.fault:
        return 1
    return 128 + signals.first if signals.first else 0


def main() -> int:
    try:
        with contextlib.ExitStack() as stack:
            return _run(Path(__file__).parent, stack)
    except Refused as cause:
        print(f"Error: {cause}.", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
