<mujoco model="arm">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" range="-2.4 2.4" actuatorfrcrange="-20 20"/>
    <geom type="capsule" size="0.025"/>
  </default>
  <worldbody>
    <body name="pedestal">
      <geom type="box" size="0.06 0.06 0.05" pos="0 0 0.05"/>
      <body name="turret" pos="0 0 0.1">
        <joint name="turn" axis="0 0 1"/>
        <geom fromto="0 0 0 0 0 0.08" size="0.04"/>
        <body name="upper_arm" pos="0 0 0.08">
          <joint name="shoulder"/>
          <geom fromto="0 0 0 0 0 0.3"/>
          <body name="forearm" pos="0 0 0.3">
            <joint name="elbow"/>
            <geom fromto="0 0 0 0.3 0 0" size="0.02"/>
            <site name="hand" pos="0.3 0 0"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
