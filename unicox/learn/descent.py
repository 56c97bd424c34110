"""Gradient descent on a network, with a ranking loss. Only this module needs JAX.

The parameters are one flat vector, and one gradient function serves both training and the importances, since
compiling each takes seconds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from unicox.cost import inputs, networks
from unicox.cost.learned import IMPORTANCE, Learned
from unicox.cost.networks import Array
from unicox.learn import clocks
from unicox.learn.dataset import Task

_LIST = 16  # programs of each task in a batch
_USUAL_LENGTH = 32  # shorter sequences are padded to it, so that one compiled gradient serves them all
_RATE = 6e-3
_DECAY = 0.5
_CHOOSINESS = 12.0  # how fast the odds that a program is chosen fall with its score
_MOST_REGRET = 3.0  # in best times
_IMPORTANCE_STEPS = 32

_OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class _Recipe(NamedTuple):
    """A batch has so many `lists`. `sharpness` is the slope of the pairwise loss, and `delta` the threshold
    of the Huber loss, in log time. The rest are weights: the `level` is that of the error that all of a
    list's scores share, and `promised` that of a slow program that is scored as a fast one.
    """

    lists: int = 4
    sharpness: float = 25
    delta: float = 0.04
    ranking: float = 1
    regression: float = 6
    level: float = 0
    regret: float = 0
    promised: float = 0
    by_size: float = 1  # the power of its programs' count with which a task is drawn


_OF_TOKENS = _Recipe()
_OF_PROFILES = _Recipe(
    12, sharpness=15, delta=0.2, ranking=0.3, regression=10, level=3, regret=5, promised=1, by_size=0.25
)


class _Batch(NamedTuple):
    """Arrays of lists x programs. `times` are logs, and `real` is false in the padding of a short list."""

    values: Array
    mask: Array
    prior: Array
    times: Array
    real: Array


@dataclass(frozen=True)
class _Lists:
    """All programs in one array, and the rows of each task."""

    whole: _Batch
    rows: Sequence[np.ndarray]

    @staticmethod
    def from_tasks(model: Learned, tasks: Sequence[Task]) -> "_Lists":
        chosen = [task.encode_for(model) for task in tasks]
        length = max(
            1 if model.reads_profiles else _USUAL_LENGTH, *(tokens.mask.shape[1] for tokens in chosen)
        )
        ends = np.cumsum([len(task.programs) for task in tasks])
        rows = np.split(np.arange(ends[-1]), ends[:-1])
        values = np.zeros((ends[-1], length, len(model.names)), np.float32)
        mask = np.zeros(values.shape[:2], bool)
        for own, tokens in zip(rows, chosen, strict=True):
            values[own, : tokens.mask.shape[1]] = model.standardize(tokens)
            mask[own, : tokens.mask.shape[1]] = tokens.mask
        prior = np.concatenate([inputs.prior(tokens) for tokens in chosen])
        if model.predicts_time:
            prior += np.concatenate([model.find_level(tokens)[0] for tokens in chosen])
        cycles = clocks.count_cycles(tasks) if model.predicts_time else [task.times for task in tasks]
        times = np.log(np.concatenate(cycles)).astype(np.float32)
        return _Lists(_Batch(values, mask, prior, times, None), rows)

    def batches(self, count: int, recipe: _Recipe, random: np.random.Generator) -> Iterator[_Batch]:
        sizes = np.array([len(rows) for rows in self.rows])
        odds = sizes**recipe.by_size
        for tasks in random.choice(len(sizes), (count, recipe.lists), p=odds / odds.sum()):
            rows = np.array([np.resize(random.permutation(self.rows[task]), _LIST) for task in tasks])
            values, mask, prior, times = (array[rows] for array in self.whole[:-1])
            yield _Batch(values, mask, prior, times, np.arange(_LIST) < sizes[tasks, None])


def descend(
    model: Learned, tasks: Sequence[Task], seed: int, steps: int, rate: float = _RATE, ewc_weight: float = 0.0
) -> Learned:
    """Train for so many more steps. `ewc_weight` penalizes moving a parameter, by its importance.

    That is elastic weight consolidation (Kirkpatrick et al., PNAS 2017), with importances summed over tasks.
    """
    lists, random = _Lists.from_tasks(model, tasks), np.random.default_rng(seed)
    shapes = tuple(networks.shapes(model.kind, len(model.names)).items())
    start, importance = (
        np.concatenate([model.arrays[prefix + name].ravel() for name, _ in shapes])
        for prefix in ("", IMPORTANCE)
    )
    recipe = _OF_PROFILES if model.reads_profiles else _OF_TOKENS
    recipe = recipe._replace(level=recipe.level * model.predicts_time)
    gradient = partial(_gradient, model.kind, shapes, recipe)
    unsigned = np.zeros((recipe.lists, _LIST), np.float32)
    vector, state = start, _OPTIMIZER.init(start)
    anchor = start if importance.any() else 0  # a trained model's weights decay to what they were
    for step, batch in enumerate(lists.batches(steps, recipe, random)):
        step_size = rate * min(10 * (step + 1) / steps, (1 - step / steps) / 0.9)
        slope = np.asarray(gradient(vector, batch, 1.0, unsigned))
        update, state = _update(slope + 2 * ewc_weight * importance * (vector - start), state)
        vector = vector - step_size * (np.asarray(update) + _DECAY * (vector - anchor))
    # The mean square of the gradient of scores with random signs is the Fisher information's diagonal.
    for batch in lists.batches(_IMPORTANCE_STEPS, recipe, random):
        moved = gradient(vector, batch, 0.0, _random_signs(batch.real, random))
        importance = importance + np.square(np.asarray(moved)) / _IMPORTANCE_STEPS
    importances = {IMPORTANCE + name: array for name, array in _unflatten(np, importance, shapes).items()}
    return replace(model, arrays={**model.arrays, **_unflatten(np, vector, shapes), **importances})


_update = jax.jit(_OPTIMIZER.update)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _gradient(
    kind: str, shapes: _Shapes, recipe: _Recipe, vector: Array, batch: _Batch, share: float, signs: Array
) -> Array:
    """The gradient of `share` times the loss, plus each score times its sign. Each member learns alone."""
    values, mask = (array.reshape(-1, *array.shape[2:]) for array in (batch.values, batch.mask))

    def objective(parameters: networks.Parameters) -> Array:
        members = networks.score(jnp, kind, parameters, values, mask).reshape(-1, *batch.prior.shape)
        scores, of_lists = batch.prior + members, jax.vmap(partial(loss, recipe=recipe))
        losses = jax.vmap(of_lists, (0, None, None))(scores, batch.times, batch.real)
        return share * jnp.mean(losses) + jnp.sum(scores.mean(axis=0) * signs)

    slopes = jax.grad(objective)(_unflatten(jnp, vector, shapes))
    return jnp.concatenate([slopes[name].ravel() for name, _ in shapes])


def _unflatten(xp: Any, vector: Array, shapes: _Shapes) -> dict[str, Array]:
    parts = xp.split(vector, np.cumsum([prod(shape) for _, shape in shapes[:-1]]).tolist())
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes, parts, strict=True)}


def _random_signs(real: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Signs that add up to 0 in each list, since moving all of a list's scores alike changes no choice."""
    signs = random.choice([-1.0, 1.0], real.shape)
    signs -= signs.mean(axis=1, keepdims=True, where=real)
    return (signs * real / real.sum() ** 0.5).astype(np.float32)


def loss(scores: Array, times: Array, real: Array, recipe: _Recipe = _OF_TOKENS) -> Array:
    """LambdaRank (Burges et al., NIPS 2006), a Huber loss on the log times, and what a choice would lose.

    A program's gain is the best time over its own. The Huber term keeps scores in proportion to time, which
    the search's correction needs.
    """
    gains = jnp.exp(times.min() - times) * real
    discounts = 1 / jnp.log2(2 + jnp.sum((scores[:, None] > scores) & real, axis=1))
    swaps = jnp.maximum(gains[:, None] - gains, 0) * jnp.abs(discounts[:, None] - discounts) * real
    pairs = jax.nn.softplus(recipe.sharpness * (scores[:, None] - scores))
    errors = scores - times
    shared = gains @ errors / gains.sum()
    weights = jnp.maximum(
        gains, recipe.promised * jax.lax.stop_gradient(jnp.exp(scores.min() - scores)) * real
    )
    odds = jax.nn.softmax(-_CHOOSINESS * scores, where=real)
    return (
        recipe.ranking * jnp.sum(swaps * pairs) / (gains @ discounts)
        + recipe.regression * weights @ _huber(errors - shared, recipe.delta) / weights.sum()
        + recipe.level * _huber(shared, _OF_TOKENS.delta)
        + recipe.regret * odds @ jnp.minimum(jnp.expm1(times - times.min()), _MOST_REGRET)
    )


def _huber(errors: Array, delta: float) -> Array:
    return optax.huber_loss(errors, delta=delta) / delta
