"""Backbones, the retriever, the comparer, the experts and their checkpoints."""
