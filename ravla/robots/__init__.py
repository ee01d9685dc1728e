"""What a robot's numbers mean, and what demonstrations reveal about it. Nothing here loads torch."""
