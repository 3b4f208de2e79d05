"""The transformer middleware, which fuses the embedders' tokens."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace

from coach_ext.core.annotations import Few, Rate, Size
from coach_ext.core.internal import internal
from coach_ext.networks.framework import Tensor, keras, ops
from coach_ext.networks.layers import Dense, Layer, LayerSize, Shape, Stack, Stage
from coach_ext.networks.parameters import FCMiddlewareParameters, Tokens

#: The layers after attention are so many times as wide as a token.
_EXPANSION = 2
_POSITION_DEVIATION = 0.2
#: Attention's memory and time grow with the square of this.
_MOST_TOKENS = 2048


def _normalised(tokens: Tensor) -> Tensor:
    return keras.layers.LayerNormalization(epsilon=1e-5)(tokens)


class _Fusion(Layer):
    """It takes the embedders' flat outputs side by side, and gives the mean token of each after attention."""

    sources: Sequence[Tokens]
    width: int
    heads: int
    depth: int
    dropout_rate: float

    def build(self, values: Tensor) -> Tensor:
        parts = []
        first = 0
        for count, channels in self.sources:
            own = ops.reshape(values[:, first : first + count * channels], (-1, count, channels))
            # A bias for each token is its position's embedding, which also tells the observations apart.
            positions = keras.initializers.RandomNormal(stddev=_POSITION_DEVIATION)
            projection = keras.layers.EinsumDense(
                "btc,cw->btw", (count, self.width), bias_axes="tw", bias_initializer=positions
            )
            parts.append(projection(own))
            first += count * channels
        tokens = ops.concatenate(parts, axis=1)
        for _ in range(self.depth):
            tokens = tokens + self._dropped(self._attended(_normalised(tokens)))
            hidden = keras.layers.Dense(_EXPANSION * self.width, "relu")(_normalised(tokens))
            tokens = tokens + self._dropped(keras.layers.Dense(self.width)(hidden))
        return self._means(_normalised(tokens))

    def _dropped(self, values: Tensor) -> Tensor:
        return keras.layers.Dropout(self.dropout_rate)(values) if self.dropout_rate else values

    def _attended(self, tokens: Tensor) -> Tensor:
        """Return self-attention by plain matrix products, which every export runs faster than Keras's own layer."""
        count = tokens.shape[1]
        head_width = self.width // self.heads

        def by_head(axes: tuple[int, ...]) -> Tensor:
            projected = keras.layers.Dense(self.width)(tokens)
            return ops.transpose(ops.reshape(projected, (-1, count, self.heads, head_width)), axes)

        queries = by_head((0, 2, 1, 3))
        keys = by_head((0, 2, 3, 1))
        contents = by_head((0, 2, 1, 3))
        weights = ops.softmax(ops.matmul(queries * (1 / math.sqrt(head_width)), keys))
        mixed = ops.transpose(ops.matmul(weights, contents), (0, 2, 1, 3))
        return keras.layers.Dense(self.width)(ops.reshape(mixed, (-1, count, self.width)))

    def _means(self, tokens: Tensor) -> Tensor:
        means = []
        first = 0
        for count, _ in self.sources:
            means.append(ops.mean(tokens[:, first : first + count], axis=1))
            first += count
        return ops.concatenate(means, axis=1)

    def measure_on(self, shape: Shape) -> LayerSize:
        width = self.width
        projections = sum((channels + count) * width for count, channels in self.sources)
        attention = 4 * (width + 1) * width
        after_attention = 2 * _EXPANSION * width * width + (_EXPANSION + 1) * width
        norm = 2 * width
        weights = projections + self.depth * (attention + after_attention + 2 * norm) + norm
        return LayerSize((len(self.sources) * width,), weights)

    def __str__(self) -> str:
        count = sum(source.token_count for source in self.sources)
        return f"transformer on {count} tokens, {self.depth} x {self.width}, {self.heads} heads"


class TransformerMiddlewareParameters(FCMiddlewareParameters):
    """A middleware in which the embedders' outputs attend to each other, as in TransFuser (Prakash et al., 2021).

    An embedder with `keep_tokens` gives a token for each cell or row, and any other gives one. Each gets a learnt
    position. After the attention, the mean token of each observation goes on to `scheme`, whose default is Dense(256).
    It has the fields of `FCMiddlewareParameters`, and these.

    Args:
        width: How many numbers a token has.
        heads: How many heads the attention has. They divide the width.
        depth: How many layers of attention there are.
        attention_dropout_rate: The share of what each of those adds that is dropped in training.
    """

    _: KW_ONLY
    width: Size = 64
    heads: Few = 4
    depth: Few = 2
    attention_dropout_rate: Rate = 0.0

    takes_tokens = True

    def check(self) -> None:
        if self.width % self.heads:
            raise self.error("heads", f"they do not divide the width of {self.width}. Change one of the two.")

    @internal
    def joining_stack(self, sources: Sequence[Tokens]) -> Stack:
        count = sum(source.token_count for source in sources)
        if count > _MOST_TOKENS:
            raise self.error(
                "", f"it gets {count:,} tokens, and the limit is {_MOST_TOKENS:,}. Add strided convolutions."
            )
        joined_shape = (sum(math.prod(source) for source in sources),)
        fusion = _Fusion(sources, self.width, self.heads, self.depth, self.attention_dropout_rate)
        fused = Stage(fusion, *fusion.measure_on(joined_shape))
        after = self.layer_stack(fused.shape, default=[Dense(256)])
        return replace(after, input_shape=joined_shape, stages=[fused, *after.stages])
