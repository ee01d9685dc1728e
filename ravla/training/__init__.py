"""Training on a buffer's cached features: the retriever, then the comparer, then the expert."""
