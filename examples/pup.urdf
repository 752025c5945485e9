<?xml version="1.0"?>
<!-- A quadruped of 4 kg with three joints in each leg. Like most URDFs, it has no motors, no
     floating base, no floor and no standing pose. -->
<robot name="pup">
  <link name="trunk">
    <inertial><origin xyz="0 0 0"/><mass value="2.0"/>
      <inertia ixx="0.0036" iyy="0.016" izz="0.018" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><box size="0.3 0.13 0.07"/></geometry></collision>
  </link>

  <joint name="front_left_roll" type="revolute">
    <parent link="trunk"/><child link="front_left_hip"/><origin xyz="0.14 0.06 0"/>
    <axis xyz="1 0 0"/><limit lower="-0.7" upper="0.7" effort="6" velocity="25"/>
  </joint>
  <link name="front_left_hip">
    <inertial><origin xyz="0 0 0"/><mass value="0.22"/>
      <inertia ixx="8e-05" iyy="8e-05" izz="8e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.03"/></geometry></collision>
  </link>
  <joint name="front_left_pitch" type="revolute">
    <parent link="front_left_hip"/><child link="front_left_thigh"/><origin xyz="0 0.04 0"/>
    <axis xyz="0 1 0"/><limit lower="-1" upper="2.5" effort="6" velocity="25"/>
  </joint>
  <link name="front_left_thigh">
    <inertial><origin xyz="0 0 -0.07"/><mass value="0.2"/>
      <inertia ixx="0.00035" iyy="0.00035" izz="3e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.07"/><geometry><box size="0.035 0.02 0.15"/></geometry></collision>
  </link>
  <joint name="front_left_knee" type="revolute">
    <parent link="front_left_thigh"/><child link="front_left_shin"/><origin xyz="0 0 -0.15"/>
    <axis xyz="0 1 0"/><limit lower="-2.6" upper="-0.3" effort="6" velocity="25"/>
  </joint>
  <link name="front_left_shin">
    <inertial><origin xyz="0 0 -0.07"/><mass value="0.06"/>
      <inertia ixx="0.0001" iyy="0.0001" izz="3e-06" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.07"/><geometry><cylinder radius="0.009" length="0.14"/></geometry></collision>
  </link>
  <joint name="front_left_ankle" type="fixed">
    <parent link="front_left_shin"/><child link="front_left_foot"/><origin xyz="0 0 -0.15"/>
  </joint>
  <link name="front_left_foot">
    <inertial><origin xyz="0 0 0"/><mass value="0.02"/>
      <inertia ixx="3e-06" iyy="3e-06" izz="3e-06" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.018"/></geometry></collision>
  </link>

  <joint name="front_right_roll" type="revolute">
    <parent link="trunk"/><child link="front_right_hip"/><origin xyz="0.14 -0.06 0"/>
    <axis xyz="1 0 0"/><limit lower="-0.7" upper="0.7" effort="6" velocity="25"/>
  </joint>
  <link name="front_right_hip">
    <inertial><origin xyz="0 0 0"/><mass value="0.22"/>
      <inertia ixx="8e-05" iyy="8e-05" izz="8e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.03"/></geometry></collision>
  </link>
  <joint name="front_right_pitch" type="revolute">
    <parent link="front_right_hip"/><child link="front_right_thigh"/><origin xyz="0 -0.04 0"/>
    <axis xyz="0 1 0"/><limit lower="-1" upper="2.5" effort="6" velocity="25"/>
  </joint>
  <link name="front_right_thigh">
    <inertial><origin xyz="0 0 -0.07"/><mass value="0.2"/>
      <inertia ixx="0.00035" iyy="0.00035" izz="3e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.07"/><geometry><box size="0.035 0.02 0.15"/></geometry></collision>
  </link>
  <joint name="front_right_knee" type="revolute">
    <parent link="front_right_thigh"/><child link="front_right_shin"/><origin xyz="0 0 -0.15"/>
    <axis xyz="0 1 0"/><limit lower="-2.6" upper="-0.3" effort="6" velocity="25"/>
  </joint>
  <link name="front_right_shin">
    <inertial><origin xyz="0 0 -0.07"/><mass value="0.06"/>
      <inertia ixx="0.0001" iyy="0.0001" izz="3e-06" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.07"/><geometry><cylinder radius="0.009" length="0.14"/></geometry></collision>
  </link>
  <joint name="front_right_ankle" type="fixed">
    <parent link="front_right_shin"/><child link="front_right_foot"/><origin xyz="0 0 -0.15"/>
  </joint>
  <link name="front_right_foot">
    <inertial><origin xyz="0 0 0"/><mass value="0.02"/>
      <inertia ixx="3e-06" iyy="3e-06" izz="3e-06" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.018"/></geometry></collision>
  </link>

  <joint name="hind_left_roll" type="revolute">
    <parent link="trunk"/><child link="hind_left_hip"/><origin xyz="-0.14 0.06 0"/>
    <axis xyz="1 0 0"/><limit lower="-0.7" upper="0.7" effort="6" velocity="25"/>
  </joint>
  <link name="hind_left_hip">
    <inertial><origin xyz="0 0 0"/><mass value="0.22"/>
      <inertia ixx="8e-05" iyy="8e-05" izz="8e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.03"/></geometry></collision>
  </link>
  <joint name="hind_left_pitch" type="revolute">
    <parent link="hind_left_hip"/><child link="hind_left_thigh"/><origin xyz="0 0.04 0"/>
    <axis xyz="0 1 0"/><limit lower="-1" upper="2.5" effort="6" velocity="25"/>
  </joint>
  <link name="hind_left_thigh">
    <inertial><origin xyz="0 0 -0.07"/><mass value="0.2"/>
      <inertia ixx="0.00035" iyy="0.00035" izz="3e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.07"/><geometry><box size="0.035 0.02 0.15"/></geometry></collision>
  </link>
  <joint name="hind_left_knee" type="revolute">
    <parent link="hind_left_thigh"/><child link="hind_left_shin"/><origin xyz="0 0 -0.15"/>
    <axis xyz="0 1 0"/><limit lower="-2.6" upper="-0.3" effort="6" velocity="25"/>
  </joint>
  <link name="hind_left_shin">
    <inertial><origin xyz="0 0 -0.07"/><mass value="0.06"/>
      <inertia ixx="0.0001" iyy="0.0001" izz="3e-06" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.07"/><geometry><cylinder radius="0.009" length="0.14"/></geometry></collision>
  </link>
  <joint name="hind_left_ankle" type="fixed">
    <parent link="hind_left_shin"/><child link="hind_left_foot"/><origin xyz="0 0 -0.15"/>
  </joint>
  <link name="hind_left_foot">
    <inertial><origin xyz="0 0 0"/><mass value="0.02"/>
      <inertia ixx="3e-06" iyy="3e-06" izz="3e-06" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.018"/></geometry></collision>
  </link>

  <joint name="hind_right_roll" type="revolute">
    <parent link="trunk"/><child link="hind_right_hip"/><origin xyz="-0.14 -0.06 0"/>
    <axis xyz="1 0 0"/><limit lower="-0.7" upper="0.7" effort="6" velocity="25"/>
  </joint>
  <link name="hind_right_hip">
    <inertial><origin xyz="0 0 0"/><mass value="0.22"/>
      <inertia ixx="8e-05" iyy="8e-05" izz="8e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.03"/></geometry></collision>
  </link>
  <joint name="hind_right_pitch" type="revolute">
    <parent link="hind_right_hip"/><child link="hind_right_thigh"/><origin xyz="0 -0.04 0"/>
    <axis xyz="0 1 0"/><limit lower="-1" upper="2.5" effort="6" velocity="25"/>
  </joint>
  <link name="hind_right_thigh">
    <inertial><origin xyz="0 0 -0.07"/><mass value="0.2"/>
      <inertia ixx="0.00035" iyy="0.00035" izz="3e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.07"/><geometry><box size="0.035 0.02 0.15"/></geometry></collision>
  </link>
  <joint name="hind_right_knee" type="revolute">
    <parent link="hind_right_thigh"/><child link="hind_right_shin"/><origin xyz="0 0 -0.15"/>
    <axis xyz="0 1 0"/><limit lower="-2.6" upper="-0.3" effort="6" velocity="25"/>
  </joint>
  <link name="hind_right_shin">
    <inertial><origin xyz="0 0 -0.07"/><mass value="0.06"/>
      <inertia ixx="0.0001" iyy="0.0001" izz="3e-06" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.07"/><geometry><cylinder radius="0.009" length="0.14"/></geometry></collision>
  </link>
  <joint name="hind_right_ankle" type="fixed">
    <parent link="hind_right_shin"/><child link="hind_right_foot"/><origin xyz="0 0 -0.15"/>
  </joint>
  <link name="hind_right_foot">
    <inertial><origin xyz="0 0 0"/><mass value="0.02"/>
      <inertia ixx="3e-06" iyy="3e-06" izz="3e-06" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.018"/></geometry></collision>
  </link>
</robot>
