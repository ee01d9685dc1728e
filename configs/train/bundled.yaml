# How experiments/weights/policy.py post-trains the bundled checkpoint, on both robots.
retriever: {steps: 300, lr: 5.0e-4}
comparer: {steps: 4200, batch: 128, lr: 1.5e-3}
expert: {steps: 500, lr: 7.0e-4}
train: {validation: 0.02, save_every: 300, weights: {metaworld: 0.62, libero: 0.38}}
policy: {refinement: 0.3}  # on unseen tasks, all of the correction does worse (docs/benchmarks.md)
