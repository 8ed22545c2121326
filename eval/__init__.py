"""Checkpoints → scores: the emulator, the policy and the protocols."""
