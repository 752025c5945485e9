"""The simulation is the robot of model.xml in MuJoCo. A real robot has its first four methods."""

import collections
from pathlib import Path

import mujoco
import numpy as np

from .interface import About, Array, Motors, Sensors, Tracked, column, readings, upgraded, wheels
from .pacing import Pacer

GYRO, UP, ANGLE, SPEED = "imu/gyro", "imu/up", "angle/{}", "speed/{}"  # model.xml's sensors
ORIENTATION = "imu/orientation"  # and one more, if the policy needs it
SIDES = "back", "front", "left", "right"  # on which a robot with a get-up policy may start
_GANTRY = 1e9  # the inertia that holds the base still
_HANGING_HEIGHT = 1.0  # above where it stands


class Simulation:
    def __init__(self, about: About, folder: Path, model: mujoco.MjModel | None = None) -> None:
        self.about = about = upgraded(about)
        self.model = model = model or mujoco.MjModel.from_xml_path(str(folder / about["model"]))
        self.data, self.imu = mujoco.MjData(model), about["imu"] and model.site(about["imu"]).id
        joints = [model.joint(joint["name"]) for joint in about["joints"]]
        self.angles = np.array([joint.qposadr[0] for joint in joints])
        self.speeds = np.array([joint.dofadr[0] for joint in joints])
        self.servos = np.array([list(model.actuator_trnid[:, 0]).index(x.id) for x in joints])
        self.strength, self.back_emf = column(about, "strength"), column(about, "back_emf")
        self.own_kd, self.wheels = column(about, "passive_kd"), wheels(about)
        self._targets: Array = None  # the last that were sent
        self.pacer: Pacer | None = None  # With one, it runs in real time.
        self.sensor_rows = self._sensor_rows()
        self.has_orientation = "orientation" in readings(about)
        self.tracker_delay = about["simulation"].get("tracker_delay", 0.0)
        self._seen: collections.deque[Tracked] = collections.deque()  # by the tracker, oldest first
        self.data.qpos = about["simulation"]["start"]
        # The base is held until the policy takes over. The solver's tolerance grows with inertia.
        self._when_free = model.dof_armature[:6].copy(), model.opt.tolerance
        if about["imu"]:  # An arm has none, and its base is fixed anyway.
            model.dof_armature[:6] = _GANTRY
            model.opt.tolerance /= _GANTRY
        self.forget()

    def now(self) -> float:
        return float(self.data.time)

    def read(self) -> Sensors:
        data, motion = self.data, np.zeros(6)
        if not self.about["imu"]:
            angles, speeds = (data.sensordata[rows] for rows in self.sensor_rows)
            return Sensors(data.time, angles, speeds, tracked=self._tracked())
        mujoco.mj_objectVelocity(self.model, data, mujoco.mjtObj.mjOBJ_SITE, self.imu, motion, 1)
        lags = self.about["simulation"]["imu_lags_one_step"]  # Then joints' sensors lag too.
        if self.sensor_rows and (not lags or self.model.sensor_delay.any()):
            angles, speeds, gyro, up = (data.sensordata[rows] for rows in self.sensor_rows)
        else:
            angles, speeds = data.qpos[self.angles], data.qvel[self.speeds]
            gyro, up = motion[:3], data.site_xmat[self.imu, 6:]
        turn = data.sensor(ORIENTATION).data.copy() if self.has_orientation else None
        return Sensors(data.time, angles, speeds, gyro, -up, motion[3:], self._scan(), "", turn)

    def write(self, motors: Motors) -> None:
        """Send these, and return one control period after the last call returned."""
        model, data = self.model, self.data
        kp = self.strength * motors.kp
        # The joint's damping has the back-EMF, for which the actuator makes up until it saturates.
        kd = self.strength * (motors.kd - self.own_kd) - self.back_emf
        wheels_gain = kd + model.dof_damping[self.speeds]
        model.actuator_gainprm[self.servos, 0] = np.where(self.wheels, wheels_gain, kp)
        model.actuator_biasprm[self.servos, 1] = -kp
        model.actuator_biasprm[self.servos, 2] = -kd
        steps = round(self.about["control_seconds"] / model.opt.timestep)
        before, self._targets = self._targets, motors.targets
        for step in range(steps):
            rest = 1 - (step + 0.5) / steps if self.about["skill"].get("ramps_targets") else 0
            data.ctrl[self.servos] = motors.targets + rest * (before - motors.targets)
            self._step()
        if not self.about["simulation"]["imu_lags_one_step"]:
            mujoco.mj_forward(model, data)
        if self.pacer:
            self.pacer.wait()

    def release(self) -> None:
        """The robot is in its default pose, and the policy is about to start."""
        self.model.dof_armature[:6], self.model.opt.tolerance = self._when_free

    def hang(self) -> None:
        """Lift the robot by its base, so that its feet are free."""
        self.data.qpos[2] += _HANGING_HEIGHT
        self.forget()

    def fall(self, side: str) -> None:
        """Lay the robot on one of its `SIDES`, as a fall has left it."""
        self.lay(self.about["simulation"]["falls"][side])

    def lay(self, fallen: About) -> None:
        self.data.qpos[2:7] = fallen["height"], *fallen["orientation"]
        for name, angle in fallen["angles"].items():
            self.data.joint(name).qpos = angle
        self.release()
        self.forget()

    def forget(self, targets: Array = None) -> None:
        """Fill the delays, as if the robot had always been as it is, and sent these or its pose."""
        model, data = self.model, self.data
        self._seen.clear()
        self._targets = column(self.about, "default") if targets is None else targets
        data.ctrl[self.servos] = self._targets
        for k in np.flatnonzero(model.actuator_history[:, 0]):
            past = np.full((model.actuator_history[k, 0], 1), data.ctrl[k])
            mujoco.mj_initCtrlHistory(model, data, k, None, past)
        delays = model.sensor_delay.copy()
        model.sensor_delay[:] = 0
        mujoco.mj_forward(model, data)
        model.sensor_delay[:] = delays
        for k in np.flatnonzero(delays):
            past = np.tile(data.sensor(k).data, (model.sensor_history[k, 0], 1))
            mujoco.mj_initSensorHistory(model, data, k, None, past, 0.0)

    def velocity(self) -> Array:
        """Return the true velocity, in a command's form. Only a simulation knows it."""
        mujoco.mju_quat2Mat(turn := np.zeros(9), self.data.qpos[3:7])
        return np.append((self.data.qvel[:3] @ turn.reshape(3, 3))[:2], self.data.qvel[5])

    def _sensor_rows(self) -> list[Array]:
        """Return where the joints' and the IMU's readings are. Older models have none."""
        model, names = self.model, [joint["name"] for joint in self.about["joints"]]
        if self.about["version"] < 3:
            return []
        joints = [[model.sensor(x.format(name)).adr[0] for name in names] for x in (ANGLE, SPEED)]
        imu = (GYRO, UP) if self.about["imu"] else ()
        return [*np.array(joints), *(model.sensor(x).adr[0] + np.arange(3) for x in imu)]

    def _tracked(self) -> Tracked:
        """Return the newest of the poses at each reading that is as old as the tracker's delay."""
        body, now = self.data.body(self.about["skill"]["object"]), self.data.time
        self._seen.append(Tracked(now, body.xpos.copy(), body.xquat.copy()))
        while len(self._seen) > 1 and self._seen[1].time <= now - self.tracker_delay + 1e-6:
            self._seen.popleft()
        return self._seen[0]

    def _step(self) -> None:
        mujoco.mj_step(self.model, self.data)

    def _scan(self) -> Array:
        """The ground is every geom of group 0."""
        if not (scan := self.about["height_scan"]):
            return None
        ahead = self.data.site_xmat[self.imu, [0, 3]]
        x, y = ahead / np.hypot(*ahead)
        starts = self.data.site_xpos[self.imu] + scan["points"] @ np.array([[x, y, 0], [-y, x, 0]])
        down, ground, up = np.array([0, 0, -1.0]), np.eye(6, dtype=np.uint8)[0], np.array([0, 0, 5])
        rays = [
            mujoco.mj_ray(self.model, self.data, p + up, down, ground, 1, -1, None) for p in starts
        ]
        return scan["base_height"] + up[2] - np.array(rays)
