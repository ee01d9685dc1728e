"""Code that a single script or page uses."""
