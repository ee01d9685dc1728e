# About a minute on one core, to compare encoders and freezing choices (docs/planner.md).
encoder: {steps: 150}
decoder: {layers: 2}
train: {steps: 220, plans: 5, scenes: 1, questions: 4, lr: 0.006}
