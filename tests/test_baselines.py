"""A baseline must do the work that it is timed for."""

import torch

from benchmarks.baselines import papers_way, stacked
from benchmarks.baselines.plain_cnn import PlainCnn


def test_stacked_networks_compute_and_learn_what_the_papers_do():
    torch.manual_seed(0)
    networks = [papers_way.make_network([12, 5, 4, 1]).double() for _ in range(3)]
    module = stacked.stack(networks)
    inputs, labels = torch.rand(20, 12).double() * 2 - 1, torch.arange(20) % 4
    codebook = torch.tensor([[1, 1, -1], [1, -1, 1], [-1, 1, 1], [-1, -1, -1]])

    def assert_same_logits():
        expected = torch.cat([network(inputs) for network in networks], dim=1)
        torch.testing.assert_close(stacked.logits_of(module, inputs), expected)

    assert_same_logits()
    # Under SGD, since Adam would hide a loss of the wrong scale.
    for network, column in zip(networks, codebook.T, strict=True):
        optimizer = torch.optim.SGD(network.parameters(), 1)
        papers_way.train_epoch(network, optimizer, [(inputs, labels)], column)
    targets = (codebook[labels] > 0).double()
    stacked.train_epoch(module, torch.optim.SGD(module.parameters(), 1), inputs, targets)
    assert_same_logits()


def test_the_plain_cnn_learns_from_its_shuffled_and_turned_rows():
    torch.manual_seed(0)
    labels = torch.arange(64) % 2
    images = torch.randint(60, (64, 8, 8, 3), dtype=torch.uint8)
    images[labels == 1, :, :, 0] += 150
    plain = PlainCnn([(images, labels)], (images, labels), 2, batch_size=8, learning_rate=0.01)
    network = plain.make_network()
    for _ in range(3):
        assert plain.train(network, 0) == 64
    assert plain.validate(network) == 1
