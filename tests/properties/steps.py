"""Random operations on integer elements, each beside its meaning in plain Python."""

import itertools
from collections import defaultdict

import numpy as np

import gpupipe as gp

Dataset = gp.Dataset
calls = []


def opaque(function):
    """The same function, with an effect that makes it run per element and on demand."""

    def wrapper(*arguments):
        calls[:] = [1]
        return function(*arguments)

    return wrapper


def groups(items, size, drop=False):
    return [items[i : i + size] for i in range(0, len(items), size) if not drop or i + size <= len(items)]


def weighted(values):
    return sum(value * (index + 1) for index, value in enumerate(values))


def weigh(batch):
    xp = gp.array_module(batch)
    return (batch * xp.arange(1, len(batch) + 1)).sum()


def interleaved(lists, cycle, block):
    waiting, slots, out = [iter(each) for each in lists], [None] * cycle, []
    for turn in itertools.cycle(range(cycle)):
        if not waiting and not any(slots):
            break
        slots[turn] = slots[turn] or (waiting.pop(0) if waiting else None)
        if slots[turn]:
            taken = list(itertools.islice(slots[turn], block))
            out += taken
            if len(taken) < block:
                slots[turn] = None
    return out


def grouped_by(items, key, size_of):
    open_windows, out = defaultdict(list), []
    for item in items:
        open_windows[key(item)].append(item)
        if len(open_windows[key(item)]) == size_of(key(item)):
            out.append(open_windows.pop(key(item)))
    return out + [window for _, window in sorted(open_windows.items())]


def random_step(rng, dataset, items):
    """One more operation: its name, the dataset, and what it should yield."""
    a, b, c = (rng.randint(1, 5) for _ in range(3))
    flag = rng.random() < 0.5
    wrap = opaque if rng.random() < 0.3 else lambda function: function
    parallel = rng.choice([None, None, 2])
    span = (a - 1) * c + 1
    windows = [items[i : i + span : c] for i in range(0, len(items), b)]
    other = list(range(100, 100 + 4 * b))
    choices = [rng.randrange(2) for _ in range(30)]

    def chosen():
        inputs, out = [list(items), list(other)], []
        for choice in choices:
            if inputs[choice]:
                out.append(inputs[choice].pop(0))
            elif flag:
                break
        return out

    steps = {
        "map": lambda: (dataset.map(wrap(lambda x: x * a + b), parallel), [x * a + b for x in items]),
        "filter": lambda: (dataset.filter(wrap(lambda x: x % (a + 1) != 0)), [x for x in items if x % (a + 1)]),
        "take_while": lambda: (
            dataset.take_while(wrap(lambda x: x % 23 != 22)),
            list(itertools.takewhile(lambda x: x % 23 != 22, items)),
        ),
        "take": lambda: (dataset.take(a * b + 5), items[: a * b + 5]),
        "skip": lambda: (dataset.skip(a), items[a:]),
        "shard": lambda: (dataset.shard(a, b % a), items[b % a :: a]),
        "repeat": lambda: (dataset.repeat(a % 3), items * (a % 3)),
        "prefetch": lambda: (dataset.prefetch(a), items),
        "cache": lambda: (dataset.cache(), items),
        "unique": lambda: (dataset.unique(), list(dict.fromkeys(items))),
        "batch": lambda: (dataset.batch(a, flag).map(wrap(weigh)), list(map(weighted, groups(items, a, flag)))),
        "unbatch": lambda: (dataset.batch(a, flag).unbatch(), [*itertools.chain(*groups(items, a, flag))]),
        "rebatch": lambda: (dataset.batch(a).rebatch(b, flag).map(weigh), list(map(weighted, groups(items, b, flag)))),
        "enumerate": lambda: (dataset.enumerate(a).map(lambda i, x: i * x), [i * x for i, x in enumerate(items, a)]),
        "zip": lambda: (
            Dataset.zip(dataset, dataset.skip(1)).map(lambda x, y: x + 2 * y),
            [x + 2 * y for x, y in itertools.pairwise(items)],
        ),
        "concatenate": lambda: (dataset.concatenate(dataset.take(a + 5)), items + items[: a + 5]),
        "scan": lambda: (
            dataset.scan(0, wrap(lambda total, x: (total + x, total))),
            list(itertools.accumulate(items, initial=0))[:-1],
        ),
        "flat_map": lambda: (
            dataset.flat_map(wrap(lambda x: Dataset.from_tensors(x).repeat(a % 3))),
            [x for x in items for _ in range(a % 3)],
        ),
        "interleave uneven": lambda: (
            dataset.interleave(wrap(lambda x: Dataset.from_tensors(x).repeat(int(x) % 5)), a, b, parallel),
            interleaved([[x] * (x % 5) for x in items], a, b),
        ),
        "interleave batches": lambda: (
            dataset.batch(c + 1).interleave(wrap(lambda x: Dataset.from_tensor_slices(x)), a, b, parallel),
            interleaved(groups(items, c + 1), a, b),
        ),
        "window": lambda: (
            dataset.window(a, b, c, flag).flat_map(wrap(lambda window: window.batch(a))).map(weigh),
            [weighted(window) for window in windows if len(window) == a or not flag],
        ),
        "group_by_window": lambda: (
            dataset.group_by_window(wrap(lambda x: x % a), lambda key, window: window.batch(b), b).map(weigh),
            list(map(weighted, grouped_by(items, lambda x: x % a, lambda key: b))),
        ),
        "bucket": lambda: (
            dataset.bucket_by_sequence_length(wrap(lambda x: x % 7), [2, 5], [a, b, c]).map(weigh),
            list(map(weighted, grouped_by(items, lambda x: (x % 7 >= 2) + (x % 7 >= 5), [a, b, c].__getitem__))),
        ),
        "choose": lambda: (
            Dataset.choose_from_datasets(
                [dataset, Dataset.from_list(other).to_device(dataset.node.device)], Dataset.from_list(choices), flag
            ),
            chosen(),
        ),
    }
    name = rng.choice(list(steps))
    return f"{name}{a, b, c, flag, wrap is opaque, parallel}", *steps[name]()


def fail_at(modulus):
    def check(x):
        if int(x) % modulus == modulus - 1:
            raise KeyError(int(x))
        return x

    return check


def unpredictable_step(rng, dataset):
    """An operation that draws at random or raises, for which there is no simple reference."""
    size, seed = rng.choice([1, 2, 5, 1000]), rng.randrange(100)
    steps = {
        "shuffle": lambda: dataset.shuffle(size, seed),
        "split": lambda: dataset.split([0.3, 0.7], seed)[1],
        "sample": lambda: Dataset.sample_from_datasets([dataset, dataset.map(lambda x: x + 500)], [1, size], seed),
        "resample": lambda: dataset.rejection_resample(lambda x: x % 2, [0.3, 0.7], seed=seed).map(lambda _, x: x),
        "raise": lambda: dataset.map(fail_at(7)),
        "raise, pure": lambda: dataset.map(lambda x: x + np.int64(1 // int(x % 7))),
        "ignore_errors": dataset.ignore_errors,
    }
    name = rng.choice(list(steps))
    return f"{name}{size, seed}", steps[name]()
