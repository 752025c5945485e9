"""A bundle's controller starts, runs and ends without hurting the robot."""

import contextlib
import json
import signal

import mujoco
import numpy as np
import pytest

from tests.tasks.test_bundle import STORED, bundle, run  # noqa: F401

RAMP, WALK, STOP, LIE_DOWN, FADE, DAMP = 50, 50, 75, 150, 75, 50  # steps
COMMAND = np.array([0.3, 0, 0])


@pytest.fixture
def folder(request):
    return request.getfixturevalue("bundle")


@pytest.fixture
def about(folder):
    return json.loads((folder / "policy.json").read_text())


@pytest.fixture(autouse=True)
def harmless_signals():
    """A signal that the controller misses must fail a test, and not end pytest."""
    numbers = [getattr(signal, name) for name in run.Signals.NAMES]
    previous = {number: signal.signal(number, lambda *_: None) for number in numbers}
    yield
    for number, handler in previous.items():
        signal.signal(number, handler)


class Bench:
    """This robot's joints follow their targets at once.

    After as many writes as a key of `faults`, its sensors are spoilt. The write that a key of
    `events` counts calls that event.
    """

    def __init__(self, about, faults=(), events=()):
        self.angles = np.array([joint["limits"][0] for joint in about["joints"]])
        self.sent, self.faults, self.events, self.released = [], dict(faults), dict(events), None

    def now(self):
        return 0.02 * len(self.sent)

    def read(self):
        sensors = run.Sensors(self.now(), self.angles, np.zeros(12), np.zeros(3), -np.eye(3)[2])
        return sensors._replace(**self.faults.pop(len(self.sent), {}))

    def write(self, motors):
        self.sent.append(motors)
        self.angles = motors.targets
        self.events.get(len(self.sent), lambda: None)()

    def release(self):
        self.released = len(self.sent)

    def damped_after(self, steps):
        last = self.sent[steps:]
        return len(last) == DAMP and all(x.kd.all() and not x.kp.any() for x in last)


def sending(number):
    return lambda: signal.raise_signal(number)


def test_it_ramps_walks_stops_lies_down_and_damps(about, folder):
    robot, controller, commands = Bench(about), run.Controller(about, folder), []
    controller.scale *= 100
    observe = controller.observe
    controller.observe = lambda sensors, x: commands.append(x[0]) or observe(sensors, x)
    run.drive(robot, controller, COMMAND, 1)
    targets, kp = (np.array([getattr(x, name) for x in robot.sent]) for name in ("targets", "kp"))
    ramp = np.linspace(controller.low, controller.pose, RAMP)
    np.testing.assert_allclose(targets[: robot.released], ramp)
    assert (targets >= controller.low).all() and (targets <= controller.high).all()
    assert (targets[RAMP:] == controller.high).any() and not controller.fault
    assert commands == [0.3] * WALK + [0] * (STOP + LIE_DOWN)
    down = RAMP + WALK + STOP + LIE_DOWN
    assert (kp[:down] == controller.kp).all() and (np.diff(kp[down:], axis=0) <= 0).all()
    assert (targets[down - 1 : down + FADE] == controller.rest).all()
    assert robot.damped_after(down + FADE)


@pytest.mark.parametrize("version", [1, 2])
def test_the_trunk_meets_the_floor_slowly(version, about, folder):
    if version == 1:
        about = json.loads((STORED / "policy.json").read_text())
    speeds = []

    class Watched(run.Simulation):
        def _step(self):
            mujoco.mj_step(self.model, self.data)
            if self.data.qpos[2] < 0.6 * about["simulation"]["start"][2]:
                speeds.append(-self.data.qvel[2])

    robot, controller = Watched(about, folder), run.Controller(about, folder)
    run.drive(robot, controller, COMMAND, 1)
    assert not controller.fault and max(speeds) < 0.5 and robot.data.qpos[2] < 0.07


@pytest.mark.parametrize("step", [0, 20, 60, 200, 350])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"gravity": np.array([0.9, 0, -0.4])}, "tilted"),
        ({"gravity": np.array([9, 0, -4])}, "not a unit vector"),
        ({"joint_positions": np.full(12, np.nan)}, "NaN"),
        ({"joint_velocities": np.full(12, np.inf)}, "infinity"),
        ({"joint_positions": np.full(12, 2.0)}, "far outside its limits"),
        ({"joint_positions": np.zeros(1)}, "has the shape (1,), not (12,)"),
        ({"angular_velocity": None}, "gives no angular_velocity"),
        ({"time": -1.0}, "s old"),
        ({"time": 1e9}, "not by the clock"),
    ],
)
def test_one_bad_reading_leaves_the_motors_damping(fault, cause, step, about, folder):
    robot, controller = Bench(about, {step: fault}), run.Controller(about, folder)
    run.drive(robot, controller, COMMAND, 1)
    assert cause in controller.fault and robot.damped_after(step)
    assert np.isfinite(robot.sent).all()


@pytest.mark.parametrize(("high", "cause"), [(-0.3, "knee reads 0.00"), (0.0, "exactly 0")])
def test_it_does_not_ramp_from_an_empty_message(high, cause, about, folder):
    for knee in about["joints"][2::3]:
        knee["limits"][1] = high
    robot = Bench(about, {0: {"joint_positions": np.zeros(12)}})
    run.drive(robot, controller := run.Controller(about, folder), COMMAND, 1)
    assert cause in controller.fault and robot.damped_after(0)


def test_a_missing_sensor_is_named_before_the_robot_moves(about, folder):
    about["observations"][0]["source"] = "linear_velocity"
    run.drive(robot := Bench(about), controller := run.Controller(about, folder), COMMAND, 1)
    assert "no linear_velocity" in controller.fault and robot.damped_after(0)


@pytest.mark.parametrize("name", run.Signals.NAMES)
def test_a_signal_asks_for_the_orderly_end(name, about, folder):
    number, signals = getattr(signal, name), run.Signals()
    robot, before = Bench(about, events={60: sending(number)}), signal.getsignal(number)
    run.drive(robot, run.Controller(about, folder), COMMAND, 100, signals)
    assert robot.damped_after(60 + STOP + LIE_DOWN + FADE)
    assert signals.first == number and signal.getsignal(number) is before


def test_a_signal_in_the_ramp_takes_the_robot_back(about, folder):
    robot = Bench(about, events={20: sending(signal.SIGTERM)})
    run.drive(robot, controller := run.Controller(about, folder), COMMAND, 1)
    assert robot.released is None and robot.damped_after(20 + RAMP + FADE)
    np.testing.assert_allclose(robot.sent[20 + RAMP].targets, controller.low)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_damps_at_once_and_no_more_can_stop_that(number, about, folder):
    robot = Bench(about, events=dict.fromkeys([60, 70, 71, 72], sending(number)))
    run.drive(robot, run.Controller(about, folder), COMMAND, 1)
    assert robot.damped_after(70)


def test_a_driver_that_catches_everything_does_not_hide_the_second_signal(about, folder):
    def catching():
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGINT)

    robot = Bench(about, events=dict.fromkeys([60, 70], catching))
    run.drive(robot, run.Controller(about, folder), COMMAND, 1)
    assert robot.damped_after(70)


def test_the_two_signals_of_one_hang_up_count_as_one(about, folder):
    robot = Bench(about, events=dict.fromkeys([60, 61], sending(signal.SIGHUP)))
    run.drive(robot, run.Controller(about, folder), COMMAND, 1)
    assert robot.damped_after(60 + STOP + LIE_DOWN + FADE)


def test_errors_do_not_skip_the_damping(about, folder):
    def fail():
        raise BrokenPipeError

    robot = Bench(about, events=dict.fromkeys([60, 61, 62], fail))
    with pytest.raises(BrokenPipeError):
        run.drive(robot, run.Controller(about, folder), COMMAND, 1)
    assert robot.damped_after(60)


def test_a_command_may_round_its_range_up_and_be_written_in_any_way(about, capsys):
    about["commands"]["forward"] = [-0.797, 0.996]
    flags = run.parse_flags(about, ["--command", "1", "-1e-1", "-.5"])
    assert flags.command == [1, -0.1, -0.5]
    for value in ("1.1", "-0.9", "nan"):
        with pytest.raises(SystemExit):
            run.parse_flags(about, ["--command", value, "0", "0"])
        assert "trained for forward from" in capsys.readouterr().err
