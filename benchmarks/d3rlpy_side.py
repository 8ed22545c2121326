"""Runs in d3rlpy's environment: prints the seconds of an update at the paper's shapes."""

import sys
import time

import d3rlpy
import numpy as np
import torch

cuda = torch.cuda.is_available()
steps = np.load(sys.argv[1])
dataset = d3rlpy.dataset.ReplayBuffer(
    d3rlpy.dataset.InfiniteBuffer(),
    episodes=[
        d3rlpy.dataset.Episode(
            steps["frames"][:, None], steps["actions"][:, None], steps["rewards"][:, None], True
        )
    ],
    trajectory_slicer=d3rlpy.dataset.FrameStackTrajectorySlicer(4),
    transition_picker=d3rlpy.dataset.FrameStackTransitionPicker(4),
    action_size=18,
    action_space=d3rlpy.ActionSpace.DISCRETE,
)
agent = d3rlpy.algos.DiscreteDecisionTransformerConfig(
    batch_size=128,
    context_size=30,
    num_heads=8,
    num_layers=6,
    max_timestep=len(steps["actions"]) + 1,
    encoder_factory=d3rlpy.models.PixelEncoderFactory(
        feature_size=128, exclude_last_activation=True
    ),
    observation_scaler=d3rlpy.preprocessing.PixelObservationScaler(),
    position_encoding_type=d3rlpy.PositionEncodingType.GLOBAL,
    compile_graph=cuda,
).create(device=cuda)
agent.create_impl((4, 84, 84), 18)
times = []
for _ in range(40 if cuda else 6):
    began = time.perf_counter()
    agent.update(dataset.sample_trajectory_batch(128, 30))
    times.append(time.perf_counter() - began)
print(np.median(times[len(times) // 3 :]))
