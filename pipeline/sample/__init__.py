"""Sample data: scripted players, recorded as DQN-Replay was."""
