"""Seeded chains of operations. Every step takes int64 scalars and gives int64 scalars, so any order is valid."""

import random

import numpy as np
import pytest

from tests.differential.compare import GPUPIPE, assert_agree, elements

# Each step gets the library, a dataset and two numbers from 1 to 5.
STEPS = {
    "map": lambda t, ds, a, b: ds.map(lambda x: (x * a + b) % 23),
    "parallel map": lambda t, ds, a, b: ds.map(lambda x: x + a, b),
    "filter": lambda t, ds, a, b: ds.filter(lambda x: x % (a + 1) != b % 2),
    "take": lambda t, ds, a, b: ds.take(a * b + 5),
    "skip": lambda t, ds, a, b: ds.skip(a),
    "take_while": lambda t, ds, a, b: ds.take_while(lambda x: x != 15 + a),
    "shard": lambda t, ds, a, b: ds.shard(a, b % a),
    "repeat": lambda t, ds, a, b: ds.repeat(a % 3 + 1),
    "prefetch": lambda t, ds, a, b: ds.prefetch(a),
    "cache": lambda t, ds, a, b: ds.cache(),
    "unique": lambda t, ds, a, b: ds.unique(),
    "concatenate": lambda t, ds, a, b: t.range(a).concatenate(ds).concatenate(t.range(b)),
    "zip": lambda t, ds, a, b: t.Dataset.zip(ds, t.range(a * 9).skip(b)).map(lambda x, y: x + y),
    "enumerate": lambda t, ds, a, b: ds.enumerate(a).map(lambda i, x: i * x % 17),
    "scan": lambda t, ds, a, b: ds.scan(np.int64(a), lambda s, x: ((s + x) % 19, s)),
    "batch and sum": lambda t, ds, a, b: ds.batch(a, b > 3).map(t.sum),
    "batch and unbatch": lambda t, ds, a, b: ds.batch(a, b > 3).unbatch(),
    "rebatch": lambda t, ds, a, b: ds.batch(a).rebatch(b).map(lambda x: x[0] + x[-1]),
    "padded_batch": lambda t, ds, a, b: ds.map(lambda x: t.arange(x % a)).padded_batch(b).unbatch().unbatch(),
    "flat_map": lambda t, ds, a, b: ds.flat_map(lambda x: t.range(x, x + x % 3)),
    "interleave": lambda t, ds, a, b: ds.interleave(lambda x: t.range(x, x + x % 4), a, b % 3 + 1),
    "flat_map of slices": lambda t, ds, a, b: ds.batch(a).flat_map(t.Dataset.from_tensor_slices),
    "interleave of slices": lambda t, ds, a, b: ds.batch(a + 1).interleave(t.Dataset.from_tensor_slices, b, a % 2 + 1),
    "interleave of windows": lambda t, ds, a, b: ds.window(a, b).interleave(lambda window: window, 3, b),
    "window": lambda t, ds, a, b: ds.window(a, b, b % 2 + 1, a > 3).flat_map(lambda window: window),
    "group_by_window": lambda t, ds, a, b: ds.group_by_window(lambda x: x % a, lambda key, window: window, b),
    "choose": lambda t, ds, a, b: t.Dataset.choose_from_datasets([ds, t.range(a * b)], t.range(2).repeat(), a > 3),
}
ENDINGS = {
    "nothing": lambda t, ds, a, b: ds,
    "batch": lambda t, ds, a, b: ds.map(lambda x: {"x": x, "odd": x % 2 == 1}).batch(a, b > 3),
    "window": lambda t, ds, a, b: ds.window(a, b),
    "ragged_batch": lambda t, ds, a, b: ds.map(lambda x: t.arange(x % a)).ragged_batch(b),
    "bucket": lambda t, ds, a, b: ds.map(lambda x: t.arange(x % 7)).bucket_by_sequence_length(t.length, [a], [b, 2]),
}


@pytest.mark.parametrize("seed", range(100))
def test_a_random_pipeline(seed, oracle):
    rng = random.Random(seed)
    count = rng.randrange(12, 40)
    chain = [*rng.choices(list(STEPS.items()), k=rng.randint(2, 5)), rng.choice(list(ENDINGS.items()))]
    numbers = [(rng.randint(1, 5), rng.randint(1, 5)) for _ in chain]
    print(f"range({count})", *(f"{name}{pair}" for (name, _), pair in zip(chain, numbers, strict=True)))

    def case(t):
        dataset = t.range(count)
        for (_, step), pair in zip(chain, numbers, strict=True):
            dataset = step(t, dataset, *pair)
        return dataset

    # Some of these functions cannot be traced, so their spec is known only if there is an element.
    assert_agree(case, oracle, spec=bool(elements(case(GPUPIPE), 1)))
