"""Robots for the tests: the example's URDF with changes, and a biped."""

from pathlib import Path

from sf_brax.robots.inference import load_robot
from sf_brax.robots.settings import robot_settings

EXAMPLES = Path(__file__).parents[2] / "examples"
PUP, PICKER = EXAMPLES / "pup.urdf", EXAMPLES / "picker.urdf"
TRUNK = '<box size="0.3 0.13 0.07"/>'

_LEG = """<body name="{s}_hip" pos="0 {y} -0.1"><joint name="{s}_yaw" axis="0 0 1" range="-40 40"/>
  <joint name="{s}_roll" axis="1 0 0" range="-30 30"/><joint name="{s}_pitch" range="-90 60"/>
  <geom fromto="0 0 0 0 0 -0.25"/>
  <body name="{s}_shin" pos="0 0 -0.25"><joint name="{s}_knee" range="0 140"/>
    <geom fromto="0 0 0 0 0 -0.2" size="0.03"/>
    <body name="{s}_foot" pos="0 0 -0.25"><joint name="{s}_ankle" range="-50 40"/>
      <geom type="box" size="0.08 0.03 0.01" pos="0.02 0 -0.02"/></body></body></body>
<body name="{s}_arm" pos="0 {arm} 0.2"><joint name="{s}_shoulder"/><geom fromto="0 0 0 0 0 -0.3"/>
  <body name="{s}_hand" pos="0 0 -0.3"><joint name="{s}_wrist"/>
    <geom type="sphere" size="0.03"/></body></body>"""
BIPED = f"""<mujoco><default><joint axis="0 1 0"/><geom type="capsule" size="0.04"/></default>
<worldbody><geom type="plane" size="1 1 1"/>
<body name="ball" pos="2 0 1"><freejoint/><geom type="sphere"/></body>
<body name="torso" pos="1 2 3"><freejoint/><geom type="box" size="0.06 0.1 0.15" pos="0 0 0.1"/>
{_LEG.format(s="l", y=0.08, arm=0.16)}{_LEG.format(s="r", y=-0.08, arm=-0.16)}
</body></worldbody></mujoco>"""


def loaded(path, walks=True, visuals=False, **settings):
    """A double underscore stands for a dot."""
    dotted = {f"robot.{name.replace('__', '.')}": x for name, x in settings.items()}
    return load_robot(str(path), robot_settings(dotted), walks, visuals)


def written(path, text, *changes):
    """With the first occurrence of each old text replaced by the new one after it."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def pup_with(folder, *changes):
    return written(folder / "pup.urdf", PUP.read_text(), *changes)


def made(folder, text, *changes, **settings):
    """Load a robot from the text of its file."""
    name = "made.urdf" if text.startswith("<robot") else "made.xml"
    return loaded(written(folder / name, text, *changes), **settings)


def names(robot, joints):
    return [robot.joints[k].name for k in joints]


def said(robot):
    return ". ".join(robot.changes)
