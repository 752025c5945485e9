"""The mirror maps of the observations of Playground's joystick envs.

Their actuators are in the order of their joints. Go1's IMU sits 6.7 cm off its centre line, so
while Go1 turns, the image of its linear velocity is off by twice that times the rate.
"""

from typing import Any

from sf_brax.envs.groups import PRIVILEGED, STATE
from sf_brax.physics.mirror import COMMAND, SCALAR, SPIN, VECTOR, Swap, geom_swap, joint_swap

_BIPEDS = ("G1Joystick", "T1Joystick", "BerkeleyHumanoidJoystick")
MIRRORED = ("Go1Joystick", *_BIPEDS)  # how their names start
_BASE = VECTOR, SPIN, VECTOR  # its velocity, its gyro, and gravity
_TRUE_BASE = SPIN, VECTOR, VECTOR, VECTOR, SPIN  # the accelerometer is the second
_TWO_FEET = Swap((1, 0), (1, 1))


def _go1(joints: Swap, feet: Swap) -> tuple[Swap, Swap]:
    state = Swap.joined(*_BASE, joints, joints, joints, COMMAND)
    more = joints, joints, joints, feet, feet.of_each(VECTOR), feet, VECTOR, SCALAR
    return state, Swap.joined(state, *_TRUE_BASE, *more)


def _biped(joints: Swap, feet: Swap) -> tuple[Swap, Swap]:
    state = Swap.joined(*_BASE, COMMAND, joints, joints, joints, feet, feet)  # each foot's phase
    more = joints, joints, SCALAR, joints, feet, feet.of_each(VECTOR), feet
    return state, Swap.joined(state, *_TRUE_BASE, *more)


def add_mirror(name: str, env: Any) -> None:
    """Give an env of `MIRRORED` the method that a user's env would write."""

    def mirrored(obs: dict[str, Any], action: Any) -> tuple[dict[str, Any], Any]:
        joints = joint_swap(env.mj_model)
        if name.startswith(_BIPEDS):
            state, privileged = _biped(joints, _TWO_FEET)
        else:
            state, privileged = _go1(joints, geom_swap(env.mj_model, env._feet_geom_id))
        return {STATE: state(obs[STATE]), PRIVILEGED: privileged(obs[PRIVILEGED])}, joints(action)

    if name.startswith(MIRRORED):
        env.mirrored = mirrored
