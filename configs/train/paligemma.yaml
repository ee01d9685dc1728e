# PaliGemma as the backbone of ravla's own expert. backbone.source may name another PaliGemma, or a π0. It needs a GPU.
backbone: {name: paligemma, resolution: 224, layer: 12}
