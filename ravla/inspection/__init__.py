"""What a data set, a buffer or a checkpoint holds and what is wrong with it, as facts, plots and a page."""
