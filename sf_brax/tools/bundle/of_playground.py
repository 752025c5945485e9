"""The wiring of Playground's joysticks, as their code has it.

They read the IMU as the last physics step left it, and observe before they note the action and
move the clock on, so those two are one control step late.
"""

import math
from pathlib import Path
from typing import Any

import mujoco

from sf_brax.envs.sources import configs
from sf_brax.envs.sources.playground import assets
from sf_brax.policy.commands import AXES, trained_ranges
from sf_brax.tasks import Sensor
from sf_brax.tools.bundle.description import Feature, Wiring

_FREQUENCIES = {"G1": 1.375, "T1": 1.5}  # the middle of what each episode draws from
_BASE = [Feature(x, 3) for x in (Sensor.LINEAR_VELOCITY, Sensor.ANGULAR_VELOCITY, Sensor.GRAVITY)]


def _standalone(name: str, env: Any) -> tuple[mujoco.MjSpec, dict[str, bytes]]:
    """Return the model with what the env's code changed in it, and without stand-in meshes."""
    files, model = dict(env.model_assets), env.mj_model
    spec = mujoco.MjSpec.from_string(Path(env.xml_path).read_text("utf-8"), files, files)
    spec.option.timestep, spec.option.ccd_iterations = model.opt.timestep, model.opt.ccd_iterations
    for joint in spec.joints[1:]:
        joint.damping[0] = model.joint(joint.name).damping[0]
        joint.range = model.joint(joint.name).range
    for k, servo in enumerate(spec.actuators):
        servo.gainprm, servo.biasprm = model.actuator_gainprm[k], model.actuator_biasprm[k]
        servo.inheritrange, servo.ctrlrange = 0, model.actuator_ctrlrange[k]
    if not assets.find(name):
        for element in [*(geom for geom in spec.geoms if geom.meshname), *spec.meshes]:
            spec.delete(element)
    kept = [x for x in (*spec.meshes, *spec.hfields, *spec.textures) if x.file]
    for asset in kept:
        asset.file = Path(asset.file).name
    return spec, {asset.file: files[asset.file] for asset in kept}


def wiring_of(name: str, env: Any) -> Wiring:
    model, config, frequency = env.mj_model, env._config, _FREQUENCIES.get(name[:2])
    joints = [Feature(x, model.nu) for x in (Sensor.JOINT_POSITIONS, Sensor.JOINT_VELOCITIES)]
    joints.append(Feature(Sensor.LAST_ACTION, model.nu, delay_steps=1))
    features, quiet = [*_BASE, *joints, Feature(Sensor.COMMAND, 3)], {"pert_config.enable": False}
    clock, words = None, {}
    if frequency:
        features = [
            *_BASE,
            Feature(Sensor.COMMAND, 3),
            *joints,
            Feature(Sensor.CLOCK, 4, delay_steps=1),
        ]
        still = 0.5 if name.startswith("T1") else None
        clock = {"frequency": frequency, "phases": [0.0, 0.5]}
        clock |= {"phase_when_still": still, "stops": False}
        words = {"env.info['phase_dt'][0]": 2 * math.pi * env.dt * frequency}
        quiet = {"push_config.enable": False}
    gyro = model.sensor("gyro_pelvis" if name.startswith("G1") else "gyro")
    driven = [model.joint(k).name for k in model.actuator_trnid[:, 0]]
    spec, files = _standalone(name, env)
    return Wiring(
        spec=spec,
        assets=files,
        start=env._init_q.tolist(),
        imu=model.site(gyro.objid[0]).name,
        control_seconds=float(env.dt),
        features=features,
        action_scales=dict.fromkeys(driven, config.action_scale),
        commands=dict(zip(AXES, trained_ranges(configs.defaults_of(config)), strict=True)),
        clock=clock,
        imu_lags_one_step=True,
        quiet={**quiet, "noise_config.level": 0.0},
        words=words,
    )
