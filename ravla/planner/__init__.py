"""Long tasks: a language model that chains taught skills."""
