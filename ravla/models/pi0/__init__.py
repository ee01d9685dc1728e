"""Other people's π0 and PaliGemma checkpoints: finding them, their conventions, and the prefix that π0 attends to."""
