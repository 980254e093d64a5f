"""Which cause the words of a log point to, by a logistic regression over public reports.

scripts/train_word_weights.py writes the weights, and docs/performance.md says how often they are right.
"""

from __future__ import annotations

import gzip
import json
import math
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from pip_gpu.files import DATA

FILE = DATA / "word_weights.json.gz"
HEALTHY = "none"  # stands beside the causes, for a log in which nothing is wrong
_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")  # so ImportError and CUDAError are two each


class WordWeights(NamedTuple):
    """One regression for each cause."""

    rarity: dict[str, float]  # each word's inverse document frequency
    intercepts: dict[str, float]
    weights: dict[str, dict[str, float]]  # by cause and word

    def chances(self, words: Iterable[str]) -> dict[str, float]:
        """Give each cause the chance that it is a fair answer. Several can be, so they do not add up to 1."""
        known = {word: self.rarity[word] for word in words if word in self.rarity}
        length = math.hypot(*known.values()) or 1
        chances = {}
        for cause, weights in self.weights.items():
            score = sum(weights.get(word, 0) * rarity for word, rarity in known.items()) / length
            chances[cause] = 1 / (1 + math.exp(-score - self.intercepts[cause]))
        return chances


@cache
def word_weights() -> WordWeights:
    """Read the weights that pip-gpu ships."""
    return WordWeights(**json.loads(gzip.decompress(FILE.read_bytes())))


def words_in(text: str, capability: tuple[int, ...] | None) -> set[str]:
    """Return the words of a text in lower case, and one for the generation of its GPU."""
    words = {word.lower() for word in _WORD.findall(text)}
    return words | {f"sm{capability[0]}"} if capability else words
