"""Speed, as ratios to a peer in the same run. `make bench` runs them; see docs/performance.md."""
