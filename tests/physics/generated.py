"""Small models drawn at random, with most of what robots use."""

import mujoco
import numpy as np

SITE_SENSORS = ["accelerometer", "gyro", "velocimeter", "force", "torque", "magnetometer"]
SITE_SENSORS += ["rangefinder", "touch"]
FRAME_SENSORS = ["pos", "quat", "xaxis", "zaxis", "linvel", "angvel", "linacc", "angacc"]
ACTUATORS = [
    'motor gear="2"',
    'position kp="20" kv="0.5"',
    'position kp="30" forcerange="-1 1"',
    'position kp="20" timeconst="0.03"',
    'velocity kv="0.5"',
    'intvelocity kp="10" actrange="-1 1"',
    'general dyntype="filter" dynprm="0.02" actearly="true"',
    'general dyntype="integrator" gainprm="3" actearly="true"',
]


def numbers(values):
    return " ".join(f"{x:.4f}" for x in np.atleast_1d(values))


class Drawing:
    def __init__(self, seed):
        self.random, self.hinges, self.bodies = np.random.default_rng(seed), [], []

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def between(self, low, high, count=1):
        return numbers(self.random.uniform(low, high, count))

    def joint(self, name):
        kind = self.pick("hinge", "hinge", "slide", "ball")
        text = (
            f'<joint name="{name}" type="{kind}" armature="0.01" damping="{self.between(0, 0.3)}"'
        )
        if kind == "ball":
            return f"{text}/>"
        self.hinges.append(name)
        extra = self.pick("", 'range="-0.03 0.03"', 'frictionloss="0.1"', 'stiffness="3"')
        return f'{text} axis="{self.between(-1, 1, 3)}" {extra}/>'

    def body(self, depth):
        self.bodies.append(name := f"b{len(self.bodies)}")
        joint = self.joint(name) if depth else "<freejoint/>"
        place = self.between(-0.12, 0.12, 3) if depth else "0 0 0.12"
        children = "".join(self.body(depth + 1) for _ in range([2, self.pick(0, 1), 0][depth]))
        shape = self.pick("sphere", "capsule") if depth else self.pick("sphere", "capsule", "box")
        # A box meets only the floor: against a capsule, its points are not MuJoCo's own.
        return f"""
        <body name="{name}" pos="{place}" euler="{self.between(-0.5, 0.5, 3)}"
              gravcomp="{self.pick(0, 0, 0.5)}">{joint}
          <geom name="{name}" type="{shape}" size="{self.between(0.04, 0.07, 3)}"
                {'contype="2" conaffinity="0"' * (shape == "box")}
                condim="{self.pick(1, 3, 3, 4, 6)}"
                friction="{self.between(0.4, 1.2)}" margin="{self.pick(0, 0, 0.004)}"/>
          <site name="{name}" size="0.2" pos="{self.between(-0.02, 0.02, 3)}"
                euler="{self.between(-3, 3, 3)}"/>{children}
        </body>"""

    def sensors(self):
        for kind in SITE_SENSORS:
            yield f'<{kind} site="{self.pick(*self.bodies)}"/>'
        for kind in FRAME_SENSORS:
            where = (
                f'objtype="{self.pick("site", "body", "geom")}" objname="{self.pick(*self.bodies)}"'
            )
            yield f"<frame{kind} {where}/>"
        for kind in ("com", "linvel", "angmom"):
            yield f'<subtree{kind} body="{self.pick(*self.bodies)}"/>'
        for name in self.hinges[:1]:
            yield from (f'<joint{kind} joint="{name}"/>' for kind in ("pos", "vel", "actuatorfrc"))
            yield f'<actuatorfrc actuator="{name}"/>'
        yield f'<contact geom1="floor" geom2="{self.pick(*self.bodies)}" data="found"/>'
        yield '<contact geom1="floor" geom2="b0" data="force" reduce="maxforce"/>'

    def xml(self):
        tree, couplings = self.body(0), ""
        motors = [f'<{self.pick(*ACTUATORS)} name="{x}" joint="{x}"/>' for x in self.hinges]
        if len(self.hinges) > 1:
            a, b = self.hinges[:2]
            joints = f'<joint joint="{a}" coef="1"/><joint joint="{b}" coef="-0.5"/>'
            couplings = self.pick(
                f'<tendon><fixed stiffness="2" range="-0.05 0.05">{joints}</fixed></tendon>',
                f'<equality><joint joint1="{a}" joint2="{b}"/></equality>',
                f'<equality><connect body1="{a}" body2="{b}" anchor="0.02 0 0"/></equality>',
            )
        return f"""
        <mujoco><compiler angle="radian"/>
          <option cone="{self.pick("pyramidal", "elliptic")}" impratio="{self.pick(1, 1, 10)}"
                  integrator="{self.pick("Euler", "implicitfast")}" timestep="0.004"/>
          <worldbody><geom name="floor" type="plane" size="3 3 1" conaffinity="3" condim="1"/>
            {tree}</worldbody>
          {couplings}<actuator>{"".join(motors)}</actuator>
          <sensor>{"".join(self.sensors())}</sensor>
        </mujoco>"""


def generated_model(seed):
    return mujoco.MjModel.from_xml_string(Drawing(seed).xml())
