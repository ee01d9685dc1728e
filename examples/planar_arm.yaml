# Part of the arm's spec. Every other field is inferred.
name: planar-arm
actions: absolute
grippers: [2]
gripper_actions: [2]
state_names: [shoulder, elbow, gripper opening]
