"""A map-style dataset whose `__getitem__` is plain Python, on two worker processes."""

import functools
import zlib

import numpy as np

TITLE = "GIL-bound __getitem__, 2 worker processes, shuffle, batch"
GOAL = 1
DOCUMENTS, WORDS, FEATURES, BATCH, WORKERS = 8_000, 200, 256, 64, 2


def prepare(folder):
    words = np.random.default_rng(0).integers(50_000, size=(DOCUMENTS, WORDS))
    (folder / "documents.txt").write_text("\n".join(" ".join(map("w{}".format, row)) for row in words.tolist()))


class BagsOfBigrams:
    def __init__(self, folder):
        self.documents = (folder / "documents.txt").read_text().splitlines()

    def __len__(self):
        return len(self.documents)

    def __getitem__(self, index):
        counts, previous = [0] * FEATURES, ""
        for word in self.documents[index].split():
            counts[zlib.crc32(f"{previous} {word}".encode()) % FEATURES] += 1
            previous = word
        return np.array(counts, np.float32), index % 10


def with_gpupipe(folder):
    import gpupipe as gp

    dataset = gp.Dataset.from_source(BagsOfBigrams(folder), WORKERS, processes=True)
    return dataset.shuffle(DOCUMENTS, seed=0).batch(BATCH).__iter__


def with_torch(folder, persistent):
    from torch.utils.data import DataLoader

    source = BagsOfBigrams(folder)
    return DataLoader(source, BATCH, shuffle=True, num_workers=WORKERS, persistent_workers=persistent).__iter__


CONTENDERS = {
    "gpupipe": with_gpupipe,
    "torch": functools.partial(with_torch, persistent=False),
    "torch, persistent workers": functools.partial(with_torch, persistent=True),
}


def summarize(batches):
    items = weighted = 0
    for counts, labels in batches:
        items += len(labels)
        weighted += np.asarray(counts) @ np.arange(FEATURES) @ (np.asarray(labels) + 1)
    return {"items": items, "weighted": weighted}
