"""What the scripts share: the runner, closed-loop trials and timing."""
