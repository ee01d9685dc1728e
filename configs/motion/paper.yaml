# MπNets at its published size and with its published inputs. It needs a GPU and millions of paths.
cloud: {robot: 2048, obstacles: 4096, target: 128}
network:
  centres: [512, 128]
  radii: [0.05, 0.3]
  neighbours: 128
  first: [64, 64, 64]
  second: [128, 128, 256]
  third: [512, 512, 1024]
  features: [4096, 2048, 2048]
  joints: [32, 64, 128, 128, 64]
  decoder: [512, 256, 128]
  aim: false
  steps: 2000000
  batch: 80
  lr: 1e-4
loss: {points: 1024, noise: 0.02}
train: {save_every: 5000}
