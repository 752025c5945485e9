<mujoco model="picker">
  <compiler angle="radian" meshdir="assets" texturedir="assets" inertiafromgeom="false"/>

  <option timestep="0.01" impratio="10" integrator="implicitfast" cone="elliptic">
    <flag midphase="disable" eulerdamp="disable"/>
  </option>

  <size nkey="1"/>

  <worldbody>
    <geom name="ground" size="0 0 0.05" type="plane" conaffinity="0" condim="1" rgba="0.7 0.74 0.8 1"/>
    <light castshadow="false" pos="0 0 10" dir="0.276172 0.276172 -0.920575"/>
    <body name="base" gravcomp="1">
      <inertial pos="0 0 0.025" mass="1" diaginertia="0.0014 0.0014 0.0024"/>
      <geom size="0.06 0.06 0.025" pos="0 0 0.025" type="box" contype="0" group="3" friction="0.01"/>
      <geom size="0.06 0.06 0.025" pos="0 0 0.025" type="box" contype="0" conaffinity="0" group="2" friction="0.01" rgba="0.2 0.22 0.26 1"/>
      <site name="sf_brax_imu" group="3"/>
      <body name="turret" pos="0 0 0.05" gravcomp="1">
        <inertial pos="0 0 0.045" quat="0 0.707107 0 -0.707107" mass="0.4" diaginertia="0.00028 0.00039 0.00043"/>
        <joint name="turn" range="-2.6 2.6" armature="0.03485" damping="2.4375" frictionloss="0.01"/>
        <geom size="0.03 0.035 0.045" pos="0 0 0.045" type="box" contype="0" group="3" friction="0.01"/>
        <geom size="0.03 0.035 0.045" pos="0 0 0.045" type="box" contype="0" conaffinity="0" group="2" friction="0.01" rgba="0.92 0.55 0.15 1"/>
        <body name="upper_arm" pos="0 0 0.08" gravcomp="1">
          <inertial pos="0 0 0.12" quat="0 0.707107 0 -0.707107" mass="0.45" diaginertia="0.00012 0.0026 0.0026"/>
          <joint name="shoulder" range="-1.2 1.7" armature="0.042845" damping="2.4375" frictionloss="0.01" axis="0 1 0"/>
          <geom size="0.02 0.02 0.13" pos="0 0 0.12" type="box" contype="0" group="3" friction="0.01"/>
          <geom size="0.02 0.02 0.13" pos="0 0 0.12" type="box" contype="0" conaffinity="0" group="2" friction="0.01" rgba="0.92 0.55 0.15 1"/>
          <body name="forearm" pos="0 0 0.24" gravcomp="1">
            <inertial pos="0.12 0 0" mass="0.3" diaginertia="5.8e-05 0.0017 0.0017"/>
            <joint name="elbow" range="-1.5 1.3" armature="0.02501" damping="1.95" frictionloss="0.008" axis="0 1 0"/>
            <geom size="0.13 0.017 0.017" pos="0.12 0 0" type="box" contype="0" group="3" friction="0.01"/>
            <geom size="0.13 0.017 0.017" pos="0.12 0 0" type="box" contype="0" conaffinity="0" group="2" friction="0.01" rgba="0.92 0.55 0.15 1"/>
            <body name="wrist" pos="0.24 0 0" gravcomp="1">
              <inertial pos="0 0 -0.015" quat="0 0.707107 0 -0.707107" mass="0.12" diaginertia="3.5e-05 5.2e-05 5.5e-05"/>
              <joint name="tilt" range="-2 2" armature="0.00615" damping="0.585" frictionloss="0.003" axis="0 1 0"/>
              <geom size="0.02 0.022 0.03" pos="0 0 -0.015" type="box" contype="0" group="3" friction="0.01"/>
              <geom size="0.02 0.022 0.03" pos="0 0 -0.015" type="box" contype="0" conaffinity="0" group="2" friction="0.01" rgba="0.2 0.22 0.26 1"/>
              <body name="hand" pos="0 0 -0.045" gravcomp="1">
                <inertial pos="0 0 -0.015" quat="0 0.707107 -0.707107 0" mass="0.15" diaginertia="2.7e-05 0.00014 0.00014"/>
                <joint name="roll" range="-2.6 2.6" armature="0.0041" damping="0.39" frictionloss="0.002"/>
                <geom size="0.018 0.05 0.015" pos="0 0 -0.015" type="box" contype="0" group="3" friction="0.01"/>
                <geom size="0.018 0.05 0.015" pos="0 0 -0.015" type="box" contype="0" conaffinity="0" group="2" friction="0.01" rgba="0.92 0.55 0.15 1"/>
                <body name="left_finger" pos="0 0 -0.03" gravcomp="1">
                  <inertial pos="0 0.004 -0.028" quat="-0.5 0.5 0.5 0.5" mass="0.02" diaginertia="7.7e-07 5.3e-06 5.9e-06"/>
                  <joint name="grip" type="slide" range="0 0.035" armature="2.36775" damping="112.5" frictionloss="0.0135" axis="0 1 0"/>
                  <geom size="0.01 0.004 0.028" pos="0 0.004 -0.028" type="box" contype="0" group="3" friction="0.01"/>
                  <geom size="0.01 0.004 0.028" pos="0 0.004 -0.028" type="box" contype="0" conaffinity="0" group="2" friction="0.01" rgba="0.2 0.22 0.26 1"/>
                </body>
                <body name="right_finger" pos="0 0 -0.03" gravcomp="1">
                  <inertial pos="0 -0.004 -0.028" quat="-0.5 0.5 0.5 0.5" mass="0.02" diaginertia="7.7e-07 5.3e-06 5.9e-06"/>
                  <joint name="grip_mimic" type="slide" range="0 0.035" armature="4.92e-05" axis="0 -1 0"/>
                  <geom size="0.01 0.004 0.028" pos="0 -0.004 -0.028" type="box" contype="0" group="3" friction="0.01"/>
                  <geom size="0.01 0.004 0.028" pos="0 -0.004 -0.028" type="box" contype="0" conaffinity="0" group="2" friction="0.01" rgba="0.2 0.22 0.26 1"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="cube" pos="0.3 0 0.0175">
      <inertial pos="0 0 0" mass="0.0343" diaginertia="7.00292e-06 7.00292e-06 7.00292e-06"/>
      <joint type="free"/>
      <geom size="0.0175 0.0175 0.0175" type="box" priority="1" friction="0.8" solimp="0.95 0.99" rgba="0.16 0.45 0.85 1"/>
    </body>
  </worldbody>

  <equality>
    <joint name="grip_mimic" joint1="grip_mimic" joint2="grip" solref="0.01" solimp="0.9975 0.9975"/>
  </equality>

  <actuator>
    <general name="turn" joint="turn" nsample="7" interp="linear" delay="0.01" ctrlrange="-2.6 2.6" forcerange="-9.75 9.75" biastype="affine" gainprm="41.4375" biasprm="0 -41.4375 -0.8775"/>
    <general name="shoulder" joint="shoulder" nsample="7" interp="linear" delay="0.01" ctrlrange="-1.2 1.7" forcerange="-9.75 9.75" biastype="affine" gainprm="50.9925" biasprm="0 -50.9925 -1.638"/>
    <general name="elbow" joint="elbow" nsample="7" interp="linear" delay="0.01" ctrlrange="-1.5 1.3" forcerange="-7.8 7.8" biastype="affine" gainprm="29.7375" biasprm="0 -29.7375 -0.429"/>
    <general name="tilt" joint="tilt" nsample="7" interp="linear" delay="0.01" ctrlrange="-2 2" forcerange="-2.925 2.925" biastype="affine" gainprm="4.31934" biasprm="0 -4.31925 0.23985"/>
    <general name="roll" joint="roll" nsample="7" interp="linear" delay="0.01" ctrlrange="-2.6 2.6" forcerange="-1.95 1.95" biastype="affine" gainprm="2.5643" biasprm="0 -2.56425 0.18525"/>
    <general name="grip" joint="grip" nsample="7" interp="linear" delay="0.01" ctrlrange="0 0.035" forcerange="-13.1625 13.1625" biastype="affine" gainprm="2505.8" biasprm="0 -2505.75 0.375008"/>
  </actuator>

  <sensor>
    <jointpos joint="turn" name="angle/turn" nsample="7" interp="linear" delay="0.005"/>
    <jointvel joint="turn" name="speed/turn" nsample="7" interp="linear" delay="0.005"/>
    <jointpos joint="shoulder" name="angle/shoulder" nsample="7" interp="linear" delay="0.005"/>
    <jointvel joint="shoulder" name="speed/shoulder" nsample="7" interp="linear" delay="0.005"/>
    <jointpos joint="elbow" name="angle/elbow" nsample="7" interp="linear" delay="0.005"/>
    <jointvel joint="elbow" name="speed/elbow" nsample="7" interp="linear" delay="0.005"/>
    <jointpos joint="tilt" name="angle/tilt" nsample="7" interp="linear" delay="0.005"/>
    <jointvel joint="tilt" name="speed/tilt" nsample="7" interp="linear" delay="0.005"/>
    <jointpos joint="roll" name="angle/roll" nsample="7" interp="linear" delay="0.005"/>
    <jointvel joint="roll" name="speed/roll" nsample="7" interp="linear" delay="0.005"/>
    <jointpos joint="grip" name="angle/grip" nsample="7" interp="linear" delay="0.005"/>
    <jointvel joint="grip" name="speed/grip" nsample="7" interp="linear" delay="0.005"/>
  </sensor>

  <keyframe>
    <key name="home" qpos="0 0.418 0.148 -0.565 0 0.035 0.035 0.3 0 0.0175 1 0 0 0" ctrl="0 0.418 0.148 -0.565 0 0.035"/>
  </keyframe>
</mujoco>
