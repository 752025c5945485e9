"""A trial is one row of the stress table: what is asked of the robot, and what is done to it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

SETTLE_SECONDS = 2.0  # Errors, foot lifts and drift count from here on.
_STANDING_SECONDS = 10.0
_SLOW = 0.1  # m/s
_OFFSET, _TILT = 0.03, math.radians(3)
_ARMS_OFFSET = 0.005
_ENDS = {
    "forward": ("backwards", "forwards"),
    "sideways": ("right", "left"),
    "turn": ("turn_right", "turn_left"),
}


@dataclass(frozen=True)
class Trial:
    """Each change comes on top of model.xml, which has the middle of what training drew."""

    name: str
    label: str
    command: tuple[float, ...] = ()  # without one, each episode has its own
    seconds: float = 5.0  # after settling
    delay: float = 0.0
    sensor_delay: float = 0.0
    joint_friction: float = 0.0  # a share of each torque limit
    strength: float = 1.0
    offset: float = 0.0  # of every encoder, one way or the other
    gyro_bias: float = 0.0
    imu_tilt: float = 0.0
    payload: float = 0.0  # a share of the robot's mass
    floor_friction: float | None = None
    push: float = 0.0  # the jump in the base's speed
    step: float = 0.0  # the height of a platform that lies in the way
    heading_drift: float = 0.0  # of the IMU, in rad/s
    stops: bool = False  # whether the operator ends a clip midway
    side: str = ""  # on which every fall lies
    object_mass: float = 1.0  # a factor
    compensation: float = 1.0  # the share of an arm's weight that its controller holds
    tracker_delay: float = 0.0
    tracker_offset: float = 0.0
    tracker_gap: float = 0.0  # the seconds for which it freezes, once


def _of_motors() -> list[Trial]:
    return [
        Trial("nominal", "nominal"),
        Trial("latency_20", "actions 20 ms later", delay=0.02),
        Trial("latency_40", "actions 40 ms later", delay=0.04),
        Trial("sensor_latency", "sensors 20 ms later", sensor_delay=0.02),
        Trial("joint_friction", "joint friction +3% of torque", joint_friction=0.03),
        Trial("weak_motors", "motors at 70%", strength=0.7),
    ]


def _of_legs(push: float) -> list[Trial]:
    return [
        *_of_motors(),
        Trial("offsets", f"encoders {_OFFSET} rad off", offset=_OFFSET),
        Trial("imu_bias", "IMU 3 deg, 0.1 rad/s off", gyro_bias=0.1, imu_tilt=_TILT),
        Trial("payload", "payload of 20%", payload=0.2),
        Trial("slippery", "floor friction 0.3", floor_friction=0.3),
        Trial("pushes", f"pushes of {push:.2f} m/s", push=push),
    ]


def _standing(push: float) -> list[Trial]:
    still = Trial("standing", "standing", (0.0, 0.0, 0.0), _STANDING_SECONDS)
    label = f"standing, {_OFFSET} rad, 3 deg off"
    return [
        still,
        dataclasses.replace(
            still, name="standing_off", label=label, offset=_OFFSET, imu_tilt=_TILT
        ),
        Trial("standing_pushed", "standing, pushed", still.command, push=push),
    ]


def _commanded(ranges: Mapping[str, Sequence[float]]) -> list[Trial]:
    trials = [Trial("slow", f"forward {_SLOW}", (_SLOW, 0.0, 0.0))]
    for axis, ends in ranges.items():
        for name, end in zip(_ENDS[axis], ends, strict=True):
            command = tuple(end if other == axis else 0.0 for other in ranges)
            trials += [Trial(name, f"{axis} {end:g}", command)] if end else []
    return trials


def _push(height: float, feet: int) -> float:
    return round((0.15 if feet == 2 else 0.4) * math.sqrt(9.81 * height), 2)


def trials_for(
    ranges: Mapping[str, Sequence[float]], height: float, feet: int, held: tuple[float, ...]
) -> list[Trial]:
    """Scale the trials to a robot. A `held` command replaces all others but standing."""
    push, step = _push(height, feet), min(0.03, round(height / 10, 3))
    ahead = ranges["forward"][1] / 2, 0.0, 0.0
    walking = [*_of_legs(push), Trial("step", f"a step of {100 * step:.1f} cm", ahead, step=step)]
    if held:
        return [*(dataclasses.replace(x, command=held) for x in walking), *_standing(push)]
    return [*walking, *_standing(push), *_commanded(ranges)]


def of_motion(height: float, feet: int) -> list[Trial]:
    return [
        *_of_legs(_push(height, feet)),
        Trial("heading_drift", "IMU's heading drifts 1 deg/s", heading_drift=math.radians(1)),
        Trial("stopped", "stopped in mid-clip", stops=True),
    ]


def of_recovery(height: float, feet: int, sides: Sequence[str]) -> list[Trial]:
    """The pushes are half a walker's, since this robot is to keep its pose."""
    on_sides = [Trial(side, f"lying on its {side}", side=side) for side in sides]
    return [*_of_legs(round(_push(height, feet) / 2, 2)), *on_sides]


def of_lift(is_compensated: bool) -> list[Trial]:
    compensation = Trial("compensation", "gravity compensation at 90%", compensation=0.9)
    return [
        *_of_motors(),
        Trial("offsets", f"encoders {_ARMS_OFFSET} rad off", offset=_ARMS_OFFSET),
        *[compensation] * is_compensated,
        Trial("heavy", "object 3 times as heavy", object_mass=3),
        Trial("slippery", "object's friction 0.3", floor_friction=0.3),
        Trial("tracker_latency", "tracker 100 ms later", tracker_delay=0.1),
        Trial("tracker_offset", "tracker 1 cm off", tracker_offset=0.01),
        Trial("tracker_gap", "tracker frozen for 1 s", tracker_gap=1.0),
    ]
