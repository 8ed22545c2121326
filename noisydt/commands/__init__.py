"""Each command imports its stage when it runs, so that `noisydt` starts at once."""
