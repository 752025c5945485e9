"""A backend runs the learner's maths, by generated code or by torch. `choice` picks one."""
