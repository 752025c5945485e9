"""MuJoCo's step for one agent in pure JAX, shaped for a compiler that runs many in lanes.

Kinematics, passive forces, actuators and most sensors are MJX's. Collisions, contacts, the solver
and rays are ours. Indices are arrays throughout: where they are constant, the compiler folds them.
"""
