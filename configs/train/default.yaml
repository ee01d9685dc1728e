# The built-in defaults (ravla/config.py): a few minutes on a CPU for a few hundred episodes.
