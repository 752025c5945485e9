"""This drives Unitree's Go2 and G1 through `unitree_sdk2py`. It has not run on hardware."""

import importlib
import socket
import struct
import threading
import time
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from .inputs import Pad, Wish
from .interface import About, Motors, Refused, Sensors, column, upgraded
from .pacing import Pacer
from .unitree_robots import G1, GO2, holding_gains, model_of, motors_of

_ROBOTS_DOMAIN, _SIMULATORS_DOMAIN = 0, 1  # of DDS
_SIMULATORS_INTERFACE = "lo"
_REPEAT_SECONDS = 0.002  # Unitree's own controllers send this often.
_PATIENCE, _ATTEMPTS = 3.0, 5  # seconds for an answer, and tries at releasing the mode
_LYING_SECONDS = 2.0  # which a Go2 is given to lie down by itself
_HOTTEST = 85  # degrees Celsius, of a motor's case
_GO_HEAD, _LOW_LEVEL, _NO_ANGLE, _NO_SPEED = [0xFE, 0xEF], 0xFF, 2.146e9, 16000.0
_ENABLED, _PITCH_AND_ROLL = 1, 0  # The latter leaves G1's linkages at ankles and waist to it.
_REMOTE = struct.Struct("<2xH2f8xf")  # the buttons, left x, right x and left y
_START, _SELECT, _B, _X = 2, 3, 9, 10  # bits of the buttons
_BUTTONS = {_START: Wish.STEP_ON, _X: Wish.LIE_DOWN, _B: Wish.DAMP, _SELECT: Wish.DAMP}


def _sdk(module: str) -> Any:
    try:
        return importlib.import_module(f"unitree_sdk2py.{module}")
    except ImportError as error:
        raise Refused(
            f"--robot unitree needs unitree_sdk2py ({error}). Install it from "
            "https://github.com/unitreerobotics/unitree_sdk2_python"
        ) from None


def _client(module: str, name: str) -> Any:
    client = getattr(_sdk(module), name)()
    client.SetTimeout(_PATIENCE)
    client.Init()
    return client


class Unitree:
    """It only listens until `take_over`. From then on a thread repeats the last command."""

    def __init__(self, about: About, folder: Path, interface: str) -> None:
        about = upgraded(about)
        self.model, self.is_simulator = model_of(about, folder), interface == _SIMULATORS_INTERFACE
        self._listen(interface)
        motors = motors_of(self.model, getattr(self._state[1], "mode_machine", 0), about)
        names = [joint["name"] for joint in about["joints"]]
        self.locked_gains = {name: holding_gains(name) for name in motors if name not in names}
        self._slots = [self.model.motors.index(name) for name in (*names, *self.locked_gains)]
        # A file's damping often stands for the motor's kd. One that was set is the joint's own.
        settings = (about.get("task") or {}).get("settings", ())
        is_own = any(name.startswith("robot.damping") for name in settings)
        self.own_kd = np.pad(is_own * column(about, "passive_kd"), (0, len(self.locked_gains)))
        self._deadline = about["control_seconds"] + about["safety"]["late_seconds"]
        self._pacer, self._lock = Pacer(about["control_seconds"]), threading.Lock()
        self._command, self._crc = self._blank_command(), _sdk("utils.crc").CRC()
        self._sent: tuple[float, Motors] | None = None
        self._publisher: Any = None
        self._fault, self._is_closed = "", False
        self._repeater = threading.Thread(target=self._repeat, daemon=True)

    def now(self) -> float:
        return time.monotonic()

    def read(self) -> Sensors:
        arrival, state = self._state
        motors = [state.motor_state[slot] for slot in self._slots]
        turn = np.zeros(9)  # The quaternion has w first, as MuJoCo's does.
        quaternion = np.array(state.imu_state.quaternion, float)
        mujoco.mju_quat2Mat(turn, quaternion)
        gravity = -turn[6:] * quaternion.any()  # An IMU that sends zeros is not level.
        angles, speeds = np.array([(motor.q, motor.dq) for motor in motors]).T
        gyro = np.array(state.imu_state.gyroscope, float)
        fault = self._fault or self._heat(state)
        return Sensors(arrival, angles, speeds, gyro, gravity, fault=fault, orientation=quaternion)

    def write(self, motors: Motors) -> None:
        if self._publisher:
            with self._lock:
                self._sent = self.now(), motors
                self._fill(motors)
                if not self._publisher.Write(self._command):
                    self._fault = self._fault or "a command could not be sent"
        self._pacer.wait()

    def release(self) -> None:
        """A real robot is let go by its operator."""

    def take_over(self) -> None:
        """Take the motors from Unitree's own controller, which would fight ours."""
        self._release_mode()
        publisher = _sdk("core.channel").ChannelPublisher("rt/lowcmd", self._messages.LowCmd_)
        publisher.Init()
        self._publisher = publisher
        self._repeater.start()

    def read_gamepad(self) -> Pad:
        remote = bytes(self._state[1].wireless_remote)
        buttons, left_x, right_x, left_y = _REMOTE.unpack_from(remote)
        wishes = [wish for bit, wish in _BUTTONS.items() if buttons >> bit & 1]
        return Pad([left_y, -left_x, -right_x], max(wishes, default=Wish.NONE))

    def close(self) -> None:
        self._is_closed = True
        if self._repeater.is_alive():
            self._repeater.join()
        self._subscriber.Close()

    def _listen(self, interface: str) -> None:
        if interface not in (known := [name for _, name in socket.if_nameindex()]):
            raise Refused(f"there is no network interface {interface!r}, only {', '.join(known)}")
        channel, heard = _sdk("core.channel"), threading.Event()
        self._messages = _sdk(f"idl.{self.model.messages}.msg.dds_")

        def hear(state: Any) -> None:
            self._state = self.now(), state
            heard.set()

        domain = _SIMULATORS_DOMAIN if self.is_simulator else _ROBOTS_DOMAIN
        try:
            channel.ChannelFactoryInitialize(domain, interface)
        except Exception:  # The SDK raises nothing narrower.
            raise Refused(f"DDS cannot start on {interface}. Is it up, with an address?") from None
        self._subscriber = channel.ChannelSubscriber("rt/lowstate", self._messages.LowState_)
        self._subscriber.Init(hear)
        if not heard.wait(_PATIENCE):
            self._subscriber.Close()
            raise Refused(
                f"no {self.model.name} speaks on {interface}. Check its cable, the interface's "
                f"address, and that the robot is a {self.model.name}, as this bundle is"
            )

    def _release_mode(self) -> None:
        """A Go2 lies down first, because it goes limp. The simulator has no such service."""
        switcher = _client("comm.motion_switcher.motion_switcher_client", "MotionSwitcherClient")
        for _ in range(_ATTEMPTS):
            code, mode = switcher.CheckMode()
            if self.is_simulator if code else not mode["name"]:
                return
            if not code:
                if self.model is GO2:
                    _client("go2.sport.sport_client", "SportClient").StandDown()
                    time.sleep(_LYING_SECONDS)
                switcher.ReleaseMode()
                time.sleep(_LYING_SECONDS / 2)
        cause = f"gives the error {code}" if code else f"stays in the mode {mode['name']!r}"
        raise Refused(f"Unitree's own controller {cause}, so no command was sent")

    def _blank_command(self) -> Any:
        command = getattr(_sdk("idl.default"), f"{self.model.messages}_msg_dds__LowCmd_")()
        if self.model is G1:
            command.mode_pr, command.mode_machine = _PITCH_AND_ROLL, self._state[1].mode_machine
        else:
            command.head, command.level_flag = list(_GO_HEAD), _LOW_LEVEL
            for motor in command.motor_cmd:
                motor.mode, motor.q, motor.dq = _ENABLED, _NO_ANGLE, _NO_SPEED
        return command

    def _fill(self, motors: Motors) -> None:
        """After a fault of its own, the driver sends only damping."""
        kps = motors.kp * (not self._fault)
        rows = zip(self._slots, motors.targets, kps, motors.kd - self.own_kd, strict=True)
        for slot, target, kp, kd in rows:
            motor = self._command.motor_cmd[slot]
            motor.mode, motor.dq, motor.tau = _ENABLED, 0.0, 0.0
            motor.q, motor.kp, motor.kd = float(target), float(kp), float(kd)
        self._command.crc = self._crc.Crc(self._command)

    def _repeat_once(self) -> None:
        """If the control loop hangs, this damps in its place."""
        with self._lock:
            if self._sent:
                when, motors = self._sent
                if not self._fault and self.now() - when > self._deadline:
                    self._fault = "the control loop missed its deadline"
                    self._fill(motors)
                self._publisher.Write(self._command)

    def _repeat(self) -> None:
        while not self._is_closed:
            self._repeat_once()
            time.sleep(_REPEAT_SECONDS)

    def _heat(self, state: Any) -> str:
        """G1 has two temperatures for each motor, of which the first is its case's."""
        for slot in self._slots:
            if (degrees := np.ravel(state.motor_state[slot].temperature)[0]) > _HOTTEST:
                return f"the motor of {self.model.motors[slot]} is at {degrees} degrees"
        return ""
