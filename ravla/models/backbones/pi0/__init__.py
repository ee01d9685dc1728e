"""π0's backbone, PaliGemma, and how other people's checkpoints of them are read."""
