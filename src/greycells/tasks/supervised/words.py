"""How a network reads words: through its own embedding, and through pretrained vectors if given."""

from typing import NamedTuple, Self

from greycells.data.word_features import WordFeatures
from greycells.graph.node import Node
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters

OWN, PRETRAINED = "words", "pretrained"  # values that all the members read


class WordSource(NamedTuple):
    """The ids of the input: so many `known` features, and then the rows of a pretrained table."""

    known: int
    tokens: int = 0
    width: int = 0  # of that table

    @classmethod
    def of(cls, words: WordFeatures) -> Self:
        table = (words.pretrained.size, words.pretrained.width) if words.pretrained else ()
        return cls(len(words.known), *table)

    def input(self) -> ops.Input:
        return ops.Input(self.known + self.tokens, "bags")

    def split(self, p: NetworkParameters, x: Node) -> None:
        """Name the values that `embedded` reads."""
        p.name(OWN, applied(ops.BagSlice(0, self.known), x) if self.tokens else x)
        if self.tokens:
            table = ops.Embedding(PRETRAINED, self.tokens, self.width, 0.0, trainable=False)
            p.layer(table, applied(ops.BagSlice(self.known, self.known + self.tokens), x))

    def embedded(self, p: NetworkParameters, size: int) -> Node:
        """For one member. It learns a projection of the pretrained vectors, which stay fixed."""
        table = ops.Embedding(p.key("embedding"), self.known, size, deviation=0.05, sparse=True)
        own = p.layer(table, p.names[OWN])
        if not self.tokens:
            return own
        projection = ops.Linear(p.key("projection"), size, bias=None, gain=0.3)
        return own + p.layer(projection, p.names[PRETRAINED])
