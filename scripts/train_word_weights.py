"""Fit data/word_weights.json.gz, by which `diagnose` guesses at unknown errors, to labelled_words.tsv.gz.

Each line of that file is one example: where it is from, its fair causes, and the words that a guess would go by.
The logs themselves are not kept. To add reports first, name files of them: JSON lines with a `url`, a `log`, a `cause`
and `also_ok`.
"""

from __future__ import annotations

import gzip
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from pip_gpu.check.diagnose.causes_of_log import read_symptoms
from pip_gpu.check.diagnose.guesses import last_complaint
from pip_gpu.check.diagnose.word_weights import FILE, WordWeights
from pip_gpu.matrix.load import load_matrix

EXAMPLES = Path(__file__).with_name("labelled_words.tsv.gz")
LEAST_EXAMPLES = 2  # that have a word, for it to count
LEAST_WEIGHT = 0.15  # smaller ones change hardly any guess, and are most of the file


class Example(NamedTuple):
    source: str
    causes: list[str]
    words: list[str]


def read_examples() -> list[Example]:
    rows = (line.split("\t") for line in gzip.decompress(EXAMPLES.read_bytes()).decode().splitlines())
    return [Example(source, causes.split(), words.split()) for source, causes, words in rows]


def write_examples(examples: Sequence[Example]) -> None:
    lines = (f"{one.source}\t{' '.join(one.causes)}\t{' '.join(one.words)}\n" for one in examples)
    EXAMPLES.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


def examples_in(reports: Path) -> Iterator[Example]:
    for report in map(json.loads, reports.read_text(encoding="utf-8").splitlines()):
        facts = read_symptoms([report["log"]], load_matrix()).facts
        yield Example(report["url"], [report["cause"], *report["also_ok"]], sorted(last_complaint(facts).words))


def fit(examples: Sequence[Example]) -> WordWeights:
    """Fit one regression for each cause, to whether that is among an example's fair answers."""
    vectorizer = TfidfVectorizer(analyzer=list, min_df=LEAST_EXAMPLES, binary=True)
    features = vectorizer.fit_transform([one.words for one in examples])
    words = vectorizer.get_feature_names_out()
    model = WordWeights({word: round(rarity, 2) for word, rarity in zip(words, vectorizer.idf_)}, {}, {})
    for cause in sorted({one.causes[0] for one in examples}):
        regression = LogisticRegression(C=10, solver="liblinear", random_state=0)
        regression.fit(features, [cause in one.causes for one in examples])
        model.intercepts[cause] = round(regression.intercept_[0], 2)
        weights = zip(words, regression.coef_[0])
        model.weights[cause] = {word: round(weight, 2) for word, weight in weights if abs(weight) >= LEAST_WEIGHT}
    return model


def main(paths: Sequence[str]) -> None:
    examples = read_examples() + [example for path in paths for example in examples_in(Path(path))]
    write_examples(examples)
    FILE.write_bytes(gzip.compress(json.dumps(fit(examples)._asdict()).encode(), mtime=0))
    print(f"Fitted {FILE.name} to {len(examples)} examples.")


if __name__ == "__main__":
    main(sys.argv[1:])
