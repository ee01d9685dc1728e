# LIBERO's Panda arm, with the state that the common evaluators send.
name: libero
cameras: [scene, wrist]
fps: 20
state_dim: 8
action_dim: 7
actions: delta
# Values 3 to 5 are the hand's axis-angle. They are not positions: an object that lies elsewhere shifts the hand's
# path but does not turn it, and radians would be weighed against metres.
positions: [0, 1, 2]
grippers: [6, 7]
gripper_actions: [6]
window: 16
stride: 4
state_names: [hand x, hand y, hand z, axis-angle x, axis-angle y, axis-angle z, left finger, right finger]
