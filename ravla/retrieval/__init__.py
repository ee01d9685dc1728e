"""The retriever, and the alignment of demonstrations that trains it."""
