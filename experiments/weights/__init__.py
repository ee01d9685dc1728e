"""What makes the bundled weights: `policy`, `planner` and `motion`. The other modules generate the policy's data."""
