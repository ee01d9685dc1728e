# A true VLM as the backbone. It needs a GPU to act in real time.
backbone: {name: smolvlm2, resolution: 256, layer: 12}
