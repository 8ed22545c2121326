"""Finding and reading the copies of DQN-Replay."""
