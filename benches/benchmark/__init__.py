"""The benchmark that `scripts/bench` runs. docs/performance.md explains its figures."""
