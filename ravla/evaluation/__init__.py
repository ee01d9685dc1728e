"""How well a policy does: rollouts in a simulator, and scores on recorded episodes."""
