"""The fair rivals: what a team could do in minutes with its training rows, in place of a fine-tune."""

from collections.abc import Iterator

from monte_core.api import Plugin, hookimpl


@hookimpl
def monte_rivals() -> Iterator[Plugin]:
    for name, summary, load in (
        ("commonest", "The most frequent training answer", "commonest:Commonest"),
        ("nearest", "The answer of the most similar training row", "word_counts:Nearest"),
        ("classifier", "TF-IDF and logistic regression, where the answers are labels", "word_counts:Classifier"),
        ("few-shot", "The base model, with training examples as earlier turns", "few_shot:FewShot"),
        ("constrained", "The base model, held to the labels", "constrained:Constrained"),
    ):
        yield Plugin(name=name, summary=summary, load=f"{__name__}.{load}")
