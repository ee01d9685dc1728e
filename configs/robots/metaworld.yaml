# Meta-World's Sawyer arm.
name: metaworld
cameras: [scene, wrist]
fps: 80
state_dim: 4
action_dim: 4
actions: delta
positions: [0, 1, 2]
grippers: [3]
gripper_actions: [3]
window: 16
stride: 4
state_names: [hand x, hand y, hand z, gripper opening]
state_units: [m, m, m, fraction]
