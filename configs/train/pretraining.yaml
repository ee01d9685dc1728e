# How experiments/weights/policy.py pre-trains the bundled checkpoint, on the Sawyer alone.
retriever: {steps: 2000}
comparer: {steps: 18000, batch: 64}
expert: {steps: 2500}
train: {init: none, validation: 0.02, save_every: 1000}
policy: {refinement: 0.3}  # on unseen tasks, all of the correction does worse (docs/benchmarks.md)
