"""Each stage beside its baseline, in one run. See docs/performance.md."""
