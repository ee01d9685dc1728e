# Give a π0 a memory (docs/pi0.md). Name it with backbone.source=FOLDER_OR_HUB_ID. It needs a GPU.
backbone: {name: pi0}
expert: {steps: 10000, batch: 16, lr: 5.0e-5, grid: 4}
train: {init: none, save_every: 1000}
