# How experiments/bundled.py trains the bundled checkpoint.
retriever: {steps: 2000}
comparer: {steps: 18000, batch: 64}
expert: {steps: 2500}
train: {init: none, validation: 0.02, save_every: 1000}
