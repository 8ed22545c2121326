"""The model written out naively in float32, over the same weights."""

import itertools
import math

import numpy as np
import torch
from scipy import signal
from torch.nn import functional as F

RETURN_RANGE = -4, 10


def plain_return_code(recipe, returns, low, high):
    """[B] → [B, inputs]: in each bin, a ramp from −1 at its lower edge to 1 at its upper."""
    if not recipe.return_bins:
        return returns[:, None]
    if recipe.root_returns:
        returns, low, high = (np.sign(r) * np.sqrt(np.abs(r)) for r in (returns.numpy(), low, high))
    edges = np.linspace(low, high, recipe.return_bins + 1)
    ramps = [np.interp(returns, pair, (-1, 1)) for pair in itertools.pairwise(edges)]
    return torch.tensor(np.stack(ramps, 1)).float()


def plain_foreground(frame, background, contrasts):
    """One frame's map, in grey levels."""
    away = contrasts[background, frame].astype(float)
    patches = np.abs(signal.correlate2d(away, np.full((2, 2), 1 / 4), "valid"))
    floor = min(48, np.floor(22 * np.median(patches[2::3, 2::3])) / 4)
    tent = np.outer([1, 2, 1], [1, 2, 1]) / 16
    smooth = signal.correlate2d(np.maximum(patches - floor, 0), tent, "valid")[::2, ::2]
    return np.minimum(127, np.round(smooth * (1 + floor / 8)))


def plain_keypoints(weights, stacks):
    """[N, 4, 84, 84] → [N, features]: masses, places and velocities."""
    table = [weights[f"encoder.foreground.{name}"].numpy() for name in ("background", "contrasts")]
    maps = [[plain_foreground(frame, *table) for frame in stack] for stack in stacks.numpy()]
    maps, axis, points = torch.tensor(np.array(maps)).float(), torch.linspace(-2, 2, 41), []
    for rows, columns, shyness in zip(
        *weights["encoder.profiles"], weights["encoder.shyness"], strict=True
    ):
        region = (6 * (rows[:, None] + columns - shyness * weights["encoder.log_spread"])).exp()
        seen = maps * region / region.max()
        mass, y, x = seen.sum((2, 3)), seen.sum(3) @ axis, seen.sum(2) @ axis
        points.append(torch.stack([mass, y, x], 2) / (mass[..., None] + 1))
    points = torch.stack(points, 3)
    velocities = (6 * (points[:, 1:, 1:] - points[:, :-1, 1:])).clamp(-3, 3)
    return torch.cat(
        [part.flatten(1) for part in (points[:, :, 0], points[:, :, 1:], velocities)], 1
    )


def plain_convolutions(weights, recipe, stacks):
    x = (stacks.float() - weights["encoder.mean_frame"]) / 255 * recipe.frame_gain
    if recipe.motion_gain != 1:
        still = x.mean(1, keepdim=True)
        x = still + recipe.motion_gain * (x - still)
    for layer, stride in [("encoder.conv1", 4), ("encoder.conv2", 2), ("encoder.conv3", 1)]:
        x = F.conv2d(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"], stride).relu()
    return x.permute(0, 2, 3, 1).flatten(1)


def plain_logits(weights, recipe, returns, stacks, actions, first_timesteps, drop=lambda x: x):
    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    batch, context = actions.shape
    if recipe.keypoints:
        x = plain_keypoints(weights, stacks.flatten(0, 1))
        x = linear("encoder.mix", linear("encoder.expand", x).relu()).relu()
    else:
        x = plain_convolutions(weights, recipe, stacks.flatten(0, 1))
    seen = linear("encoder.linear", x).tanh().view(batch, context, -1)
    tokens = []
    for step in range(context):
        code = plain_return_code(recipe, returns[:, step], *RETURN_RANGE)
        tokens.append(linear("return_embedding", code).tanh())
        tokens.append(seen[:, step])
        tokens.append(weights["action_embedding.weight"][actions[:, step]].tanh())
    x = torch.stack(tokens, 1) + weights["place_embedding"][: 3 * context]
    x = drop(x + weights["timestep_embedding"][first_timesteps * recipe.embed_timesteps, None])
    future = torch.ones(3 * context, 3 * context).triu(1).bool()
    for block in (f"blocks.{n}" for n in range(recipe.layers)):
        qkv = linear(f"{block}.qkv", norm(f"{block}.attention_norm", x)).chunk(3, -1)
        q, k, v = (each.view(batch, 3 * context, recipe.heads, -1).transpose(1, 2) for each in qkv)
        scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(future, -math.inf)
        mixed = (drop(scores.softmax(-1)) @ v).transpose(1, 2).flatten(2)
        x = x + drop(linear(f"{block}.attention_out", mixed))
        hidden = F.gelu(linear(f"{block}.expand", norm(f"{block}.feed_forward_norm", x)))
        x = x + drop(linear(f"{block}.contract", hidden))
    return linear("head", norm("norm", x))[:, 1::3]
