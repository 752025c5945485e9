<mujoco model="pup">
  <compiler angle="radian" meshdir="assets" texturedir="assets" inertiafromgeom="false"/>

  <option timestep="0.005">
    <flag eulerdamp="disable"/>
  </option>

  <size nkey="1"/>

  <worldbody>
    <geom name="ground" size="0 0 0.05" type="plane" conaffinity="0" rgba="0.7 0.74 0.8 1"/>
    <light castshadow="false" pos="0 0 10" dir="0.276172 0.276172 -0.920575"/>
    <body name="trunk">
      <inertial pos="0 0 0" mass="2" diaginertia="0.0036 0.016 0.018"/>
      <joint type="free"/>
      <geom size="0.15 0.065 0.035" type="box" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
      <site name="sf_brax_imu" group="3"/>
      <body name="front_left_hip" pos="0.14 0.06 0">
        <inertial pos="0 0 0" mass="0.22" diaginertia="8e-05 8e-05 8e-05"/>
        <joint name="front_left_roll" range="-0.7 0.7" armature="0.00246" damping="0.234" frictionloss="0.045" axis="1 0 0"/>
        <geom size="0.03" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
        <body name="front_left_thigh" pos="0 0.04 0">
          <inertial pos="0 0 -0.07" quat="0 0.707107 0 -0.707107" mass="0.2" diaginertia="3e-05 0.00035 0.00035"/>
          <joint name="front_left_pitch" range="-1 2.5" armature="0.00246" damping="0.234" frictionloss="0.045" axis="0 1 0"/>
          <geom size="0.0175 0.01 0.075" pos="0 0 -0.07" type="box" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
          <body name="front_left_shin" pos="0 0 -0.15">
            <inertial pos="0 0 -0.09" quat="0 0.707107 0 -0.707107" mass="0.08" diaginertia="6e-06 0.000199 0.000199"/>
            <joint name="front_left_knee" range="-2.6 -0.3" armature="0.00246" damping="0.234" frictionloss="0.045" axis="0 1 0"/>
            <geom size="0.009 0.07" pos="0 0 -0.07" type="cylinder" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
            <geom size="0.018" pos="0 0 -0.15" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.14 -0.06 0">
        <inertial pos="0 0 0" mass="0.22" diaginertia="8e-05 8e-05 8e-05"/>
        <joint name="front_right_roll" range="-0.7 0.7" armature="0.00246" damping="0.234" frictionloss="0.045" axis="1 0 0"/>
        <geom size="0.03" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
        <body name="front_right_thigh" pos="0 -0.04 0">
          <inertial pos="0 0 -0.07" quat="0 0.707107 0 -0.707107" mass="0.2" diaginertia="3e-05 0.00035 0.00035"/>
          <joint name="front_right_pitch" range="-1 2.5" armature="0.00246" damping="0.234" frictionloss="0.045" axis="0 1 0"/>
          <geom size="0.0175 0.01 0.075" pos="0 0 -0.07" type="box" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
          <body name="front_right_shin" pos="0 0 -0.15">
            <inertial pos="0 0 -0.09" quat="0 0.707107 0 -0.707107" mass="0.08" diaginertia="6e-06 0.000199 0.000199"/>
            <joint name="front_right_knee" range="-2.6 -0.3" armature="0.00246" damping="0.234" frictionloss="0.045" axis="0 1 0"/>
            <geom size="0.009 0.07" pos="0 0 -0.07" type="cylinder" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
            <geom size="0.018" pos="0 0 -0.15" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
          </body>
        </body>
      </body>
      <body name="hind_left_hip" pos="-0.14 0.06 0">
        <inertial pos="0 0 0" mass="0.22" diaginertia="8e-05 8e-05 8e-05"/>
        <joint name="hind_left_roll" range="-0.7 0.7" armature="0.00246" damping="0.234" frictionloss="0.045" axis="1 0 0"/>
        <geom size="0.03" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
        <body name="hind_left_thigh" pos="0 0.04 0">
          <inertial pos="0 0 -0.07" quat="0 0.707107 0 -0.707107" mass="0.2" diaginertia="3e-05 0.00035 0.00035"/>
          <joint name="hind_left_pitch" range="-1 2.5" armature="0.00246" damping="0.234" frictionloss="0.045" axis="0 1 0"/>
          <geom size="0.0175 0.01 0.075" pos="0 0 -0.07" type="box" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
          <body name="hind_left_shin" pos="0 0 -0.15">
            <inertial pos="0 0 -0.09" quat="0 0.707107 0 -0.707107" mass="0.08" diaginertia="6e-06 0.000199 0.000199"/>
            <joint name="hind_left_knee" range="-2.6 -0.3" armature="0.00246" damping="0.234" frictionloss="0.045" axis="0 1 0"/>
            <geom size="0.009 0.07" pos="0 0 -0.07" type="cylinder" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
            <geom size="0.018" pos="0 0 -0.15" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
          </body>
        </body>
      </body>
      <body name="hind_right_hip" pos="-0.14 -0.06 0">
        <inertial pos="0 0 0" mass="0.22" diaginertia="8e-05 8e-05 8e-05"/>
        <joint name="hind_right_roll" range="-0.7 0.7" armature="0.00246" damping="0.234" frictionloss="0.045" axis="1 0 0"/>
        <geom size="0.03" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
        <body name="hind_right_thigh" pos="0 -0.04 0">
          <inertial pos="0 0 -0.07" quat="0 0.707107 0 -0.707107" mass="0.2" diaginertia="3e-05 0.00035 0.00035"/>
          <joint name="hind_right_pitch" range="-1 2.5" armature="0.00246" damping="0.234" frictionloss="0.045" axis="0 1 0"/>
          <geom size="0.0175 0.01 0.075" pos="0 0 -0.07" type="box" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
          <body name="hind_right_shin" pos="0 0 -0.15">
            <inertial pos="0 0 -0.09" quat="0 0.707107 0 -0.707107" mass="0.08" diaginertia="6e-06 0.000199 0.000199"/>
            <joint name="hind_right_knee" range="-2.6 -0.3" armature="0.00246" damping="0.234" frictionloss="0.045" axis="0 1 0"/>
            <geom size="0.009 0.07" pos="0 0 -0.07" type="cylinder" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
            <geom size="0.018" pos="0 0 -0.15" contype="2" conaffinity="3" condim="1" group="2" friction="0.01"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <contact>
    <exclude body1="trunk" body2="front_left_hip"/>
    <exclude body1="trunk" body2="front_right_hip"/>
    <exclude body1="trunk" body2="hind_left_hip"/>
    <exclude body1="trunk" body2="hind_right_hip"/>
    <exclude body1="front_left_hip" body2="front_left_thigh"/>
    <exclude body1="front_left_thigh" body2="front_left_shin"/>
    <exclude body1="front_right_hip" body2="front_right_thigh"/>
    <exclude body1="front_right_thigh" body2="front_right_shin"/>
    <exclude body1="hind_left_hip" body2="hind_left_thigh"/>
    <exclude body1="hind_left_thigh" body2="hind_left_shin"/>
    <exclude body1="hind_right_hip" body2="hind_right_thigh"/>
    <exclude body1="hind_right_thigh" body2="hind_right_shin"/>
  </contact>

  <actuator>
    <general name="front_left_roll" joint="front_left_roll" nsample="13" interp="linear" delay="0.01" ctrlrange="-0.7 0.7" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="front_left_pitch" joint="front_left_pitch" nsample="13" interp="linear" delay="0.01" ctrlrange="-1 2.5" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="front_left_knee" joint="front_left_knee" nsample="13" interp="linear" delay="0.01" ctrlrange="-2.6 -0.3" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="front_right_roll" joint="front_right_roll" nsample="13" interp="linear" delay="0.01" ctrlrange="-0.7 0.7" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="front_right_pitch" joint="front_right_pitch" nsample="13" interp="linear" delay="0.01" ctrlrange="-1 2.5" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="front_right_knee" joint="front_right_knee" nsample="13" interp="linear" delay="0.01" ctrlrange="-2.6 -0.3" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="hind_left_roll" joint="hind_left_roll" nsample="13" interp="linear" delay="0.01" ctrlrange="-0.7 0.7" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="hind_left_pitch" joint="hind_left_pitch" nsample="13" interp="linear" delay="0.01" ctrlrange="-1 2.5" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="hind_left_knee" joint="hind_left_knee" nsample="13" interp="linear" delay="0.01" ctrlrange="-2.6 -0.3" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="hind_right_roll" joint="hind_right_roll" nsample="13" interp="linear" delay="0.01" ctrlrange="-0.7 0.7" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="hind_right_pitch" joint="hind_right_pitch" nsample="13" interp="linear" delay="0.01" ctrlrange="-1 2.5" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
    <general name="hind_right_knee" joint="hind_right_knee" nsample="13" interp="linear" delay="0.01" ctrlrange="-2.6 -0.3" forcerange="-5.85 5.85" biastype="affine" gainprm="5.45036" biasprm="0 -5.45025 0.1365"/>
  </actuator>

  <sensor>
    <gyro site="sf_brax_imu" name="imu/gyro" nsample="12" interp="linear" delay="0.005"/>
    <framezaxis objtype="xbody" objname="world" reftype="site" refname="sf_brax_imu" name="imu/up" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="front_left_roll" name="angle/front_left_roll" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="front_left_roll" name="speed/front_left_roll" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="front_left_pitch" name="angle/front_left_pitch" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="front_left_pitch" name="speed/front_left_pitch" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="front_left_knee" name="angle/front_left_knee" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="front_left_knee" name="speed/front_left_knee" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="front_right_roll" name="angle/front_right_roll" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="front_right_roll" name="speed/front_right_roll" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="front_right_pitch" name="angle/front_right_pitch" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="front_right_pitch" name="speed/front_right_pitch" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="front_right_knee" name="angle/front_right_knee" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="front_right_knee" name="speed/front_right_knee" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="hind_left_roll" name="angle/hind_left_roll" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="hind_left_roll" name="speed/hind_left_roll" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="hind_left_pitch" name="angle/hind_left_pitch" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="hind_left_pitch" name="speed/hind_left_pitch" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="hind_left_knee" name="angle/hind_left_knee" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="hind_left_knee" name="speed/hind_left_knee" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="hind_right_roll" name="angle/hind_right_roll" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="hind_right_roll" name="speed/hind_right_roll" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="hind_right_pitch" name="angle/hind_right_pitch" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="hind_right_pitch" name="speed/hind_right_pitch" nsample="12" interp="linear" delay="0.005"/>
    <jointpos joint="hind_right_knee" name="angle/hind_right_knee" nsample="12" interp="linear" delay="0.005"/>
    <jointvel joint="hind_right_knee" name="speed/hind_right_knee" nsample="12" interp="linear" delay="0.005"/>
  </sensor>

  <keyframe>
    <key name="home" qpos="0 0 0.232794 1 0 0 0 0 0.884 -1.531 0 0.884 -1.531 0 0.884 -1.531 0 0.884 -1.531" ctrl="0 0.884 -1.531 0 0.884 -1.531 0 0.884 -1.531 0 0.884 -1.531"/>
  </keyframe>
</mujoco>
