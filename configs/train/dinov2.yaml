# DINOv2-small's first three layers as the backbone.
backbone: {name: dinov2, resolution: 224, layer: 3}
