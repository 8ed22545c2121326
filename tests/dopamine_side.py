"""Runs in Dopamine's environment: `write` or `load`, on what test_conformance.py hands over."""

import json
import sys

import numpy as np
from dopamine.tf.replay_memory.circular_replay_buffer import OutOfGraphReplayBuffer


def new_buffer(capacity):
    return OutOfGraphReplayBuffer((84, 84), 4, capacity, 1, checkpoint_duration=1000)


def stack(buffer, row):
    return np.moveaxis(buffer.get_observation_stack(row), -1, 0).copy()


def write(folder, capacity, saves):
    """Logs the rows, saving after the given steps, and notes the stack it has for each."""
    rows, buffer, stacks = dict(np.load(f"{folder}/rows.npz")), new_buffer(capacity), []
    names = ("frames", "actions", "rewards", "terminal", "end")
    for step, (*row, end) in enumerate(zip(*(rows[name] for name in names), strict=True), 1):
        buffer.add(*row, episode_end=end)
        stacks.append(stack(buffer, int(buffer.add_count - 1) % capacity))
        if step in saves:
            buffer.save(folder, saves.index(step))
    np.save(f"{folder}/stacks.npy", stacks)


def load(folder, capacity, number):
    buffer = new_buffer(capacity)
    buffer.load(folder, number)
    buffer.sample_transition_batch(16)
    rows = [row for row in range(capacity) if buffer.is_valid_transition(row)]
    states, actions, rewards, *_ = buffer.sample_transition_batch(len(rows), rows)
    np.savez(
        f"{folder}/loaded.npz", stacks=np.moveaxis(states, -1, 1), actions=actions, rewards=rewards
    )


for name, *arguments in json.loads(sys.argv[1]):
    {"write": write, "load": load}[name](*arguments)
