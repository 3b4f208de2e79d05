"""How a middleware with recurrent layers is run: for one step, over past frames, and over a sliding window."""

import itertools

from coach_ext.networks.framework import Model, Tensor, ops, tf
from coach_ext.networks.layout import Layout


class RecurrentMiddleware:
    """Runs the middleware's model on a state that has the numbers of all its recurrent layers side by side."""

    def __init__(self, layout: Layout, model: Model) -> None:
        self._layout = layout
        self._model = model

    def step(self, embedding: Tensor, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """Return the output and the next state, for one frame's (rows, features) and (rows, `recurrent_size`)."""
        ends = itertools.accumulate(layer.state_size for layer in self._layout.middleware.recurrent)
        layer_states = [state[:, start:end] for start, end in itertools.pairwise([0, *ends])]
        output, *next_states = self._model([embedding, *layer_states], training=training)
        return output, ops.concatenate(next_states, axis=1)

    def state_after(self, embeddings: Tensor, mask: Tensor, training: bool) -> Tensor:
        """Return the state after some past frames. It begins at 0, and stays so up to the episode's first frame.

        Args:
            embeddings: (rows, steps, features), oldest first.
            mask: (rows, steps), with 1 where the step lies inside the episode.
            training: Whether dropout and batch norm behave as in training.
        """
        state = tf.zeros((tf.shape(mask)[0], self._layout.recurrent_size))
        for step, embedding in enumerate(tf.unstack(embeddings, axis=1)):
            _, state = self.step(embedding, state, training)
            state = state * mask[:, step, None]
        return state

    def step_in_window(self, embedding: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output and the next window, for a policy that remembers only its last `window_steps` frames.

        `window` has the states that were built from the last 1, 2, ... frames, side by side. An empty state is put
        before them, and each takes this frame. The longest one gives the output, and then drops out.
        """
        steps = self._layout.window_steps
        size = self._layout.recurrent_size
        state_count = steps + 1
        empty_state = 0 * window[:, :size]
        states = ops.concatenate([empty_state, window[:, : steps * size]], axis=1)

        # Each state gets a row of its own, so that one call of the model advances them all.
        copies = ops.concatenate([embedding] * state_count, axis=1)
        embedding_rows = ops.reshape(copies, (-1, embedding.shape[1]))
        state_rows = ops.reshape(states, (-1, size))
        output_rows, next_state_rows = self.step(embedding_rows, state_rows, training=False)

        output = ops.reshape(output_rows, (-1, state_count, output_rows.shape[1]))[:, steps]
        next_states = ops.reshape(next_state_rows, (-1, state_count * size))
        return output, next_states[:, : steps * size]
