"""The model written out naively in float32, over the same weights."""

import itertools
import math

import numpy as np
import torch
from torch.nn import functional as F

RETURN_RANGE = -4, 10


def plain_return_code(recipe, returns, low, high):
    """[B] → [B, inputs]: in each bin, a ramp from −1 at its lower edge to 1 at its upper."""
    if not recipe.return_bins:
        return returns[:, None]
    edges = np.linspace(low, high, recipe.return_bins + 1)
    ramps = [np.interp(returns, pair, (-1, 1)) for pair in itertools.pairwise(edges)]
    return torch.tensor(np.stack(ramps, 1)).float()


def plain_logits(weights, recipe, returns, stacks, actions, first_timesteps, drop=lambda x: x):
    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    batch, context = actions.shape
    x = (stacks.flatten(0, 1).float() - weights["encoder.mean_frame"]) / 255 * recipe.frame_gain
    if recipe.motion_gain != 1:
        still = x.mean(1, keepdim=True)
        x = still + recipe.motion_gain * (x - still)
    for layer, stride in [("encoder.conv1", 4), ("encoder.conv2", 2), ("encoder.conv3", 1)]:
        x = F.conv2d(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"], stride).relu()
    seen = (
        linear("encoder.linear", x.permute(0, 2, 3, 1).flatten(1)).tanh().view(batch, context, -1)
    )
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
