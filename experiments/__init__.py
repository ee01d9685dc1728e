"""One script for each published table. Run them from the checkout, as `python -m experiments.NAME`."""
