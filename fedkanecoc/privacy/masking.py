"""Secure aggregation by double masking (Bonawitz et al. 2017), in two exchanges a sum.

1. Each party adds a mask of its own to its words, and one for each neighbour, which that neighbour
   subtracts. It splits the masks' seeds into shares, and seals those in a note for each member of
   its circle. The server adds up the words, and passes the notes on.
2. The server names the contributors. For each of them, its circle reveals the shares of its own
   mask and of the masks with neighbours that are absent. The masks between two contributors have
   cancelled, and stay secret. So does the own mask of a party whose words came late.

As in Flamingo (Ma et al. 2023), keys last, and a pair derives its seed for each sum from the key
that it has agreed on. That spares two exchanges a sum. A `session` is a digest of all that the sum
is about, so parties that were asked different things can neither cancel masks nor open notes.

Nor can the server tell them different contributors. In place of the paper's further exchange for
that, a party blinds each share with a share of zero that follows from the contributors it was told.
"""

import hmac
import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedkanecoc.errors import RunError
from fedkanecoc.privacy import shamir
from fedkanecoc.privacy.ring import KEY_BYTES, Ring

SEED_ELEMENTS = 8  # of 16 bits each, which make an AES-128 key

_NONCE_BYTES, _TAG_BYTES, _BLINDING_BYTES = 12, 16, 16
_WORDS_PER_PASS = 2**15  # so that they stay in the processor's cache under all masks
_ZEROS = memoryview(bytes(8 * _WORDS_PER_PASS))


class Note(NamedTuple):
    shares: np.ndarray  # of the sender's seed for each member of its circle, itself included
    blinding_key: bytes  # the same in all notes of one sender
    attachment: bytes


class _Link(NamedTuple):
    """The keys that two parties share."""

    for_seeds: bytes
    for_notes: bytes


class Party:
    """`secret` is its X25519 private key. Nothing that it does in one `run` holds in another."""

    def __init__(self, secret: bytes, run: bytes = b"") -> None:
        self._private_key, self._run = X25519PrivateKey.from_private_bytes(secret), run
        self.key = self._private_key.public_key().public_bytes_raw()
        self._links: dict[bytes, _Link] = {}

    def place_in(self, ring: Ring) -> int:
        if self.key not in ring.keys:
            raise RunError("it is not among the clients of that sum")
        return ring.keys.index(self.key)

    def mask(self, words: np.ndarray, ring: Ring, session: bytes, attachment: bytes) -> list[bytes]:
        """Mask `words` in place. Gives a note for each member of the circle."""
        own = self.place_in(ring)
        circle = ring.circle(own)
        seeds = np.stack([self._seed(ring.keys[member], session) for member in circle])
        _add_masks(words, seeds, [member >= own for member in circle])

        notes, all_shares = [], shamir.split(seeds, len(circle), ring.threshold)
        for_all = os.urandom(_BLINDING_BYTES) + attachment
        for member, shares in zip(circle, all_shares, strict=True):
            nonce, cipher = os.urandom(_NONCE_BYTES), self._cipher(ring.keys[member])
            notes.append(
                nonce + cipher.encrypt(nonce, shares.tobytes() + for_all, session + self.key)
            )
        return notes

    def open(self, sealed: Mapping[int, bytes], ring: Ring, session: bytes) -> dict[int, Note]:
        """The notes for this party, by their senders."""
        notes, length = {}, 2 * SEED_ELEMENTS * ring.circle_size
        for sender, note in sealed.items():
            key, nonce = ring.keys[sender], note[:_NONCE_BYTES]
            try:
                content = self._cipher(key).decrypt(nonce, note[_NONCE_BYTES:], session + key)
            except (InvalidTag, ValueError):
                raise RunError("another client's note is forged, or about another sum") from None
            shares = np.frombuffer(content[:length], "<u2").reshape(-1, SEED_ELEMENTS)
            for_all = content[length:]
            notes[sender] = Note(shares, for_all[:_BLINDING_BYTES], for_all[_BLINDING_BYTES:])
        return notes

    def _seed(self, other: bytes, session: bytes) -> np.ndarray:
        if other == self.key:
            return shamir.field_elements(os.urandom(8 * SEED_ELEMENTS))
        return shamir.field_elements(hmac.digest(self._link(other).for_seeds, session, "sha512"))

    def _cipher(self, other: bytes) -> AESGCM:
        return AESGCM(self._link(other).for_notes)

    def _link(self, other: bytes) -> _Link:
        if other not in self._links:
            agreed = self._private_key.exchange(X25519PublicKey.from_public_bytes(other))
            about = b"fedkanecoc masks" + b"".join(sorted([self.key, other])) + self._run
            keys = HKDF(SHA256(), 2 * KEY_BYTES, None, about).derive(agreed)
            self._links[other] = _Link(keys[:KEY_BYTES], keys[KEY_BYTES:])
        return self._links[other]


def note_length(ring: Ring, attachment_length: int) -> int:
    shares = 2 * SEED_ELEMENTS * ring.circle_size
    return _NONCE_BYTES + shares + _BLINDING_BYTES + attachment_length + _TAG_BYTES


def reveal(
    holder: int, notes: Mapping[int, Note], ring: Ring, contributors: Collection[int]
) -> np.ndarray:
    """The shares of the masks that have not cancelled, from each note in turn."""
    revealed = []
    for sender, note in notes.items():
        if not ring.has_enough(sender, contributors):
            raise RunError("too few clients have answered to hide one among them")
        members = masks_left(ring, sender, contributors)
        shares = note.shares[[ring.place_in_circle(member, of=sender) for member in members]]
        key = note.blinding_key + repr(members).encode()
        place = ring.place_in_circle(holder, of=sender)
        revealed.append(shamir.blinded(shares, key, place, ring.threshold))
    return np.concatenate(revealed)


def masks_left(ring: Ring, contributor: int, contributors: Collection[int]) -> list[int]:
    """Of its circle: the contributor itself, and those who are absent."""
    circle = ring.circle(contributor)
    return [member for member in circle if member == contributor or member not in contributors]


def unmask(
    total: np.ndarray,
    ring: Ring,
    contributors: Collection[int],
    revealed: Mapping[int, np.ndarray],
) -> None:
    """On the server, in place. `revealed` has what each party's `reveal` gave."""
    left = {party: masks_left(ring, party, contributors) for party in contributors}
    shares: dict[int, dict[int, np.ndarray]] = {party: {} for party in contributors}
    for holder, held in revealed.items():
        start = 0
        for sender in filter(left.__contains__, ring.circle(holder)):
            end = start + len(left[sender])
            if len(shares[sender]) < ring.threshold:
                shares[sender][ring.place_in_circle(holder, of=sender)] = held[start:end]
            start = end

    seeds, are_added = [], []
    for party, members in left.items():
        if len(shares[party]) < ring.threshold:
            raise RunError("too few clients have helped to take the masks off")
        seeds.append(shamir.combine(shares[party]))
        are_added += [member < party for member in members]
    _add_masks(total, np.concatenate(seeds), are_added)


def _add_masks(words: np.ndarray, seeds: np.ndarray, are_added: Sequence[bool]) -> None:
    """A mask is the key stream of AES in counter mode. Those that are not added are subtracted."""
    streams = [
        Cipher(algorithms.AES(seed.tobytes()), modes.CTR(bytes(16))).encryptor() for seed in seeds
    ]
    buffer = np.empty(_WORDS_PER_PASS + 2, "<u8")  # `update_into` wants a block to spare
    for start in range(0, len(words), _WORDS_PER_PASS):
        piece = words[start : start + _WORDS_PER_PASS]
        for stream, is_added in zip(streams, are_added, strict=True):
            stream.update_into(_ZEROS[: piece.nbytes], buffer.data.cast("B"))
            (np.add if is_added else np.subtract)(piece, buffer[: len(piece)], out=piece)
