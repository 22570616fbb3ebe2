"""The codec's optimiser."""

from copy import deepcopy

import torch

from cliste_cli.codec.training import AdamOptimiser


def test_optimiser_matches_torch_adam_and_skips_parameters_without_gradients():
    layers = torch.nn.ModuleList([torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)])
    reference_layers = deepcopy(layers)
    inputs = torch.randn(5, 4)
    optimiser = AdamOptimiser(layers)
    reference_optimiser = torch.optim.Adam(
        reference_layers.parameters(), lr=0.01, betas=(0.9, 0.99), fused=True
    )
    for layer_index in (0, 1, 0, 0, 1):
        for model in (layers, reference_layers):
            model[layer_index](inputs).square().sum().backward()
        optimiser.step(0.01)
        reference_optimiser.step()
        reference_optimiser.zero_grad()
    assert all(map(torch.equal, layers.parameters(), reference_layers.parameters(), strict=True))
