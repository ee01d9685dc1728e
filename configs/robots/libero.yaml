# LIBERO's Panda arm, with the state that the common evaluators send.
name: libero
cameras: [scene, wrist]
fps: 20
state_dim: 8
action_dim: 7
actions: delta
positions: [0, 1, 2]
orientations: [3, 4, 5]
grippers: [6, 7]
gripper_actions: [6]
window: 16
stride: 4
state_names: [hand x, hand y, hand z, axis-angle x, axis-angle y, axis-angle z, left finger, right finger]
state_units: [m, m, m, axis-angle, axis-angle, axis-angle, m, m]
