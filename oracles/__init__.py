"""What tests and benchmarks hold noisydt against, written without its code."""
