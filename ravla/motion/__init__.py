"""Moving around obstacles that were not in the demonstrations."""
