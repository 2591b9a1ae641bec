"""Language-model batches from uint16 token files: map them, shuffle documents, mix corpora, pack, and resume.

    python examples/language_model.py

So that it runs as it is, it first makes two small corpora out of Python's own library, with one token a byte.
"""

import email
import json
import tempfile
from pathlib import Path

import numpy as np

import gpupipe as gp

END_OF_TEXT, PADDING = 256, 257
CONTEXT, BATCH = 256, 8


def tokenize(package, path):
    """Write every token to `path`, and where each document starts to a file beside it."""
    files = sorted(Path(package.__file__).parent.glob("*.py"))
    documents = [part for file in files for part in file.read_bytes().split(b"\n\n") if part]
    np.frombuffer(b"".join(documents), np.uint8).astype(np.uint16).tofile(path)
    np.save(path.with_suffix(".npy"), np.cumsum([0, *map(len, documents)]))


def corpus(path):
    """Documents without end, in a new order each time. Only those that a batch needs are read."""
    tokens = np.memmap(path, np.uint16, "r")
    documents = gp.Dataset.from_tensor_slices(gp.Ragged(tokens, np.load(path.with_suffix(".npy"))))
    return documents.shuffle(len(documents), seed=0).repeat()


def shift(batch):
    tokens, segments = batch["tokens"].astype(np.int64), batch["segment_ids"]
    return {
        "inputs": tokens[:, :-1],
        "targets": tokens[:, 1:],
        "segment_ids": segments[:, :-1],
        "positions": batch["positions"][:, :-1],
        # The first token of a document cannot be predicted from the one before it.
        "counts_in_loss": (segments[:, :-1] == segments[:, 1:]) & (segments[:, 1:] != 0),
    }


def batches(weights):
    """`weights` maps each token file to its share of the documents."""
    mixed = gp.Dataset.sample_from_datasets(list(map(corpus, weights)), list(weights.values()), seed=0)
    rows = mixed.pack(CONTEXT + 1, eos=END_OF_TEXT, pad=PADDING)
    return rows.batch(BATCH, drop_remainder=True).to_device().map(shift).prefetch()


def main():
    with tempfile.TemporaryDirectory() as folder:
        weights = {Path(folder, "email.bin"): 0.7, Path(folder, "json.bin"): 0.3}
        for package, path in zip((email, json), weights, strict=True):
            tokenize(package, path)

        with iter(batches(weights)) as training:
            for step in range(3):
                batch = next(training)
                documents, counted = int(batch["segment_ids"].max(axis=1).sum()), int(batch["counts_in_loss"].sum())
                print(f"step {step}: inputs {batch['inputs'].shape}, {documents} documents, {counted} targets")
            state = training.state_dict()
            expected = next(training)

        with iter(batches(weights)) as resumed:
            resumed.load_state_dict(state)
            print("the same batch after a restore:", bool((next(resumed)["inputs"] == expected["inputs"]).all()))


if __name__ == "__main__":
    main()
