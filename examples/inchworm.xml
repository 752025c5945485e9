<mujoco model="inchworm">
  <option timestep="0.01" iterations="4" ls_iterations="8"/>

  <default>
    <joint type="hinge" axis="0 1 0" range="-70 70" damping="0.5" armature="0.02"/>
    <!-- Geoms touch the floor, but not each other. -->
    <geom type="capsule" size="0.04" contype="1" conaffinity="0" rgba="0.35 0.7 0.3 1"/>
    <motor ctrlrange="-1 1" gear="12"/>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="50 50 1" conaffinity="1"/>
    <body name="head" pos="0 0 0.05">
      <joint name="forward" type="slide" axis="1 0 0" limited="false" damping="0" armature="0"/>
      <joint name="up" type="slide" axis="0 0 1" limited="false" damping="0" armature="0"/>
      <joint name="pitch" limited="false" damping="0" armature="0"/>
      <geom fromto="0 0 0 0.25 0 0"/>
      <geom name="hat" type="box" pos="0.23 0 0.055" size="0.035 0.035 0.02" contype="0" mass="0"
            rgba="0.9 0.3 0.2 1"/>
      <body name="middle">
        <joint name="neck"/>
        <geom fromto="0 0 0 -0.25 0 0"/>
        <body name="tail" pos="-0.25 0 0">
          <joint name="hip"/>
          <geom fromto="0 0 0 -0.25 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="neck"/>
    <motor joint="hip"/>
  </actuator>
</mujoco>
