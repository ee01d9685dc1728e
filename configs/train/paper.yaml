# The RA-VLA paper's settings, for experiments/libero_paper.py on a GPU. docs/libero.md lists what still differs.
# The paper fixes what is marked; the rest is ravla's choice, and has not been tuned.
backbone: {name: smolvlm2, resolution: 256, layer: 12}  # a true VLM, in place of GR00T N1.5's
retriever:
  key: learned  # paper
  width: 512  # paper
  heads: 8  # paper
  layers: 2  # paper
  temperature: 0.01  # paper
  steps: 10000
  batch: 256
  lr: 3.0e-4
expert:
  context: retrieved  # paper
  layers: 8  # paper
  flow_steps: 4  # paper
  margin: 0.01  # paper
  adherence: 0.1  # paper
  width: 512
  heads: 8
  steps: 30000
  batch: 64
  lr: 3.0e-4
train: {init: none, validation: 0.02, save_every: 1000}  # no start from weights that may know the held-out suite
policy:
  k: 1  # paper
