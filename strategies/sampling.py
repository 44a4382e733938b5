"""Who trains what in a round."""

from fedkanecoc.seeds import generator
from fedkanecoc.settings import sample_size


def assign(
    server_round: int, *, clients: int, participation: float, bits: int, share: float, seed: int
) -> dict[int, list[int]]:
    """The bits of each sampled client, both in ascending order.

    Bits are dealt like cards, and each round goes on where the last one stopped. So no bit is
    ever more than one turn behind another, and a round that has the hands for it covers all.
    """
    count, hand = sample_size(clients, participation), sample_size(bits, share)
    seats = generator(seed, "sampling", server_round).choice(clients, count, replace=False)
    dealt = (server_round - 1) * count * hand
    hands = {
        int(client): sorted((dealt + seat * hand + card) % bits for card in range(hand))
        for seat, client in enumerate(seats)
    }
    return dict(sorted(hands.items()))
