<?xml version="1.0"?>
<!-- A small arm of five joints, with two sliding fingers. See docs/lifting.md. -->
<robot name="picker">
  <material name="dark"><color rgba="0.2 0.22 0.26 1"/></material>
  <material name="orange"><color rgba="0.92 0.55 0.15 1"/></material>

  <link name="base">
    <inertial>
      <origin xyz="0 0 0.025"/>
      <mass value="1.0"/>
      <inertia ixx="0.0014" iyy="0.0014" izz="0.0024" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0.025"/><geometry><box size="0.12 0.12 0.05"/></geometry>
      <material name="dark"/>
    </visual>
    <collision><origin xyz="0 0 0.025"/><geometry><box size="0.12 0.12 0.05"/></geometry></collision>
  </link>
  <link name="turret">
    <inertial>
      <origin xyz="0 0 0.045"/>
      <mass value="0.4"/>
      <inertia ixx="0.00043" iyy="0.00039" izz="0.00028" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0.045"/><geometry><box size="0.06 0.07 0.09"/></geometry>
      <material name="orange"/>
    </visual>
    <collision><origin xyz="0 0 0.045"/><geometry><box size="0.06 0.07 0.09"/></geometry></collision>
  </link>
  <link name="upper_arm">
    <inertial>
      <origin xyz="0 0 0.12"/>
      <mass value="0.45"/>
      <inertia ixx="0.0026" iyy="0.0026" izz="0.00012" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0.12"/><geometry><box size="0.04 0.04 0.26"/></geometry>
      <material name="orange"/>
    </visual>
    <collision><origin xyz="0 0 0.12"/><geometry><box size="0.04 0.04 0.26"/></geometry></collision>
  </link>
  <link name="forearm">
    <inertial>
      <origin xyz="0.12 0 0"/>
      <mass value="0.3"/>
      <inertia ixx="5.8e-05" iyy="0.0017" izz="0.0017" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0.12 0 0"/><geometry><box size="0.26 0.034 0.034"/></geometry>
      <material name="orange"/>
    </visual>
    <collision><origin xyz="0.12 0 0"/><geometry><box size="0.26 0.034 0.034"/></geometry></collision>
  </link>
  <link name="wrist">
    <inertial>
      <origin xyz="0 0 -0.015"/>
      <mass value="0.12"/>
      <inertia ixx="5.5e-05" iyy="5.2e-05" izz="3.5e-05" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.015"/><geometry><box size="0.04 0.044 0.06"/></geometry>
      <material name="dark"/>
    </visual>
    <collision><origin xyz="0 0 -0.015"/><geometry><box size="0.04 0.044 0.06"/></geometry></collision>
  </link>
  <link name="hand">
    <inertial>
      <origin xyz="0 0 -0.015"/>
      <mass value="0.15"/>
      <inertia ixx="0.00014" iyy="2.7e-05" izz="0.00014" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.015"/><geometry><box size="0.036 0.1 0.03"/></geometry>
      <material name="orange"/>
    </visual>
    <collision><origin xyz="0 0 -0.015"/><geometry><box size="0.036 0.1 0.03"/></geometry></collision>
  </link>
  <link name="left_finger">
    <inertial>
      <origin xyz="0 0.004 -0.028"/>
      <mass value="0.02"/>
      <inertia ixx="5.3e-06" iyy="5.9e-06" izz="7.7e-07" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0.004 -0.028"/><geometry><box size="0.02 0.008 0.056"/></geometry>
      <material name="dark"/>
    </visual>
    <collision><origin xyz="0 0.004 -0.028"/><geometry><box size="0.02 0.008 0.056"/></geometry></collision>
  </link>
  <link name="right_finger">
    <inertial>
      <origin xyz="0 -0.004 -0.028"/>
      <mass value="0.02"/>
      <inertia ixx="5.3e-06" iyy="5.9e-06" izz="7.7e-07" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 -0.004 -0.028"/><geometry><box size="0.02 0.008 0.056"/></geometry>
      <material name="dark"/>
    </visual>
    <collision><origin xyz="0 -0.004 -0.028"/><geometry><box size="0.02 0.008 0.056"/></geometry></collision>
  </link>

  <joint name="turn" type="revolute">
    <parent link="base"/>
    <child link="turret"/>
    <origin xyz="0 0 0.05"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.6" upper="2.6" effort="10" velocity="4"/>
  </joint>
  <joint name="shoulder" type="revolute">
    <parent link="turret"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0.08"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.2" upper="1.7" effort="10" velocity="4"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0 0 0.24"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.5" upper="1.3" effort="8" velocity="4"/>
  </joint>
  <joint name="tilt" type="revolute">
    <parent link="forearm"/>
    <child link="wrist"/>
    <origin xyz="0.24 0 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="3" velocity="5"/>
  </joint>
  <joint name="roll" type="revolute">
    <parent link="wrist"/>
    <child link="hand"/>
    <origin xyz="0 0 -0.045"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.6" upper="2.6" effort="2" velocity="5"/>
  </joint>
  <joint name="grip" type="prismatic">
    <parent link="hand"/>
    <child link="left_finger"/>
    <origin xyz="0 0 -0.03"/>
    <axis xyz="0 1 0"/>
    <limit lower="0" upper="0.035" effort="30" velocity="0.15"/>
  </joint>
  <joint name="grip_mimic" type="prismatic">
    <parent link="hand"/>
    <child link="right_finger"/>
    <origin xyz="0 0 -0.03"/>
    <axis xyz="0 -1 0"/>
    <limit lower="0" upper="0.035" effort="30" velocity="0.15"/>
    <mimic joint="grip"/>
  </joint>
</robot>
