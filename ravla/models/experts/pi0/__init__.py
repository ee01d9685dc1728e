"""π0's expert, and the memory that ravla adds to it."""
