"""Text inside users' functions finds `str` and `bytes` keys alike."""

import functools
import json
import pickle
import types
from collections import ChainMap, Counter, defaultdict, namedtuple

import numpy as np
import pytest

import gpupipe as gp
from tests.support import listed

WORDS = ["a", "é", "日本", "ü", "b"]
BY_STR = {"a": 1, "é": 2, "日本": 3}
BY_BYTES = {word.encode(): number for word, number in BY_STR.items()}
NUMBERS = [1, 2, 3, 0, 0]


def mapped(function, words=WORDS, **options):
    return listed(gp.Dataset.from_list(words).map(function, **options))


class Tokenizer:
    __slots__ = ("vocabulary",)

    def __init__(self, vocabulary):
        self.vocabulary = vocabulary

    @property
    def table(self):
        return self.vocabulary

    def __call__(self, word):
        try:
            return self.vocabulary[word]
        except KeyError:
            return 0

    def by_set(self, word):
        return sum(self.vocabulary[each] for each in {word} & self.vocabulary.keys())


def ways_to_look_up(table):
    nested, known, get = {"é": [table]}, frozenset(table), table.get
    proxy, chain, counter = types.MappingProxyType(table), ChainMap({}, table), Counter(table)
    tokenizer, config = Tokenizer(table), namedtuple("Config", "table")(table)
    pairs = {(word, word): number for word, number in table.items()}

    def with_a_copy(word):
        copy = dict(table)
        return copy.pop(word, 0)

    return [
        lambda word: table.get(word, 0),
        lambda word: table.get(word.strip()[:9], 0 if word else 1),
        lambda word: table[word] if word in table.keys() else 0,  # noqa: SIM118
        lambda word: nested["é"][0].get(word, 0),
        lambda word: nested.get("é")[-1].get(word, 0),
        lambda word: (table if word else {}).get(word, 0),
        lambda word: sum([table.get(part, 0) for part in word.split()]),
        lambda word: sum(filter(None, map(table.get, word.split()))),
        lambda word: sum(table[each] for each in set(word.split()) & known),
        lambda word: sum(table[each] for each in {part for part in word.split() if part} & known),
        lambda word: sum(table.get(each, 0) for each in Counter(word.split())),
        lambda word: get(word, 0),
        lambda word: proxy.get(word, 0),
        lambda word: chain.get(word, 0),
        lambda word: counter[word],
        lambda word: pairs.get((word, word), 0),
        lambda word: tokenizer.table.get(word, 0),
        lambda word: sum(config.table[each] for each in {word}.intersection(config.table)),
        with_a_copy,
        tokenizer,
        tokenizer.by_set,
        functools.cache(tokenizer),
        counter.__getitem__,
    ]


@pytest.mark.parametrize("function", [*ways_to_look_up(BY_STR), *ways_to_look_up(BY_BYTES)])
def test_keys_of_either_type_are_found(function):
    # Often enough for Python to specialise the function's instructions.
    assert mapped(function, WORDS * 30) == NUMBERS * 30


def test_keys_that_the_function_spells_out_are_found():
    accented, plain = "é", "a"
    assert mapped(lambda word: word in {accented, plain}) == [True, True, False, False, False]
    assert mapped(lambda word: Counter([word])["é"]) == [0, 1, 0, 0, 0]
    assert mapped(lambda word: word in {"é", "a"}) == [True, True, False, False, False]
    assert mapped(lambda word: word in {b"\xc3\xa9", b"a"}) == [True, True, False, False, False]
    assert mapped(lambda word: {"é": 2}.get(word, 0)) == [0, 2, 0, 0, 0]
    assert mapped(lambda word: {"a": 1, "é": 2, "日本": 3}.get(word, 0)) == NUMBERS


def test_a_constant_that_is_encoded_is_a_bytes_key():
    def count(word):
        counts = Counter([word])
        return counts["é".encode()]

    assert mapped(count) == [0, 1, 0, 0, 0]
    assert mapped(lambda word: word in {"é".encode(), b"a"}) == [True, True, False, False, False]
    assert mapped(lambda word: len({word} & BY_BYTES.keys()) + (word == "é".encode())) == [1, 2, 1, 0, 0]


def test_words_are_grouped_with_setdefault():
    def followers(line):
        first, *others = line.split()
        after = {}
        for word in others:
            after.setdefault(first, set()).add(word)
        return len(after[first])

    assert mapped(followers, ["é ü 日本 ü", "a é"]) == [2, 1]


def test_one_function_may_use_both_types_of_key():
    mixed = {"é": 2, "日本".encode(): 3}

    def look_up(table, word):
        return table.get(word, 0)

    assert mapped(lambda word: look_up(BY_STR, word) + look_up(BY_BYTES, word)) == [2, 4, 6, 0, 0]
    assert mapped(lambda word: BY_STR.get(word.decode(), 0) + BY_BYTES.get(word, 0)) == [2, 4, 6, 0, 0]
    assert mapped(lambda word: mixed.get(word, 0)) == [0, 2, 3, 0, 0]


def test_a_dict_that_each_call_makes():
    def field(key, record):
        fields = json.loads(record)
        return fields["counts"].get(key, 0)

    records = [json.dumps({"counts": {word: 7}}) for word in WORDS]
    assert listed(gp.Dataset.from_tensor_slices((WORDS, records)).map(field)) == [7] * 5


def test_text_that_is_stored_as_a_key_is_bytes():
    counts, seen = defaultdict(int), set()

    def count(word):
        counts[word] += 1
        seen.update([word])
        return BY_STR.get(word, 0)

    assert mapped(count, WORDS * 2) == NUMBERS * 2
    assert seen == {word.encode() for word in WORDS}
    assert [counts[word.encode()] for word in WORDS] == [counts[word] for word in seen] == [2] * 5


def test_every_operation_that_calls_a_function():
    words = gp.Dataset.from_list(WORDS)
    assert mapped(lambda word: BY_STR.get(word, 0), num_parallel_calls=2) == NUMBERS
    assert len(listed(words.filter(BY_STR.__contains__))) == 3
    assert listed(words.batch(5).map(lambda batch: [BY_STR.get(word, 0) for word in batch])) == [NUMBERS]
    assert listed(words.scan(0, lambda state, word: (state, BY_STR.get(word, 0)))) == NUMBERS
    assert listed(words.flat_map(lambda word: gp.Dataset.range(BY_STR.get(word, 0)))) == [0, 0, 1, 0, 1, 2]
    assert words.reduce(0, lambda total, word: total + BY_STR.get(word, 0)) == 6


@pytest.mark.parametrize(
    "function",
    [
        lambda word: word in set(WORDS),
        lambda word: word in {*WORDS},
        lambda word: {each: len(each) for each in WORDS}[word],
        lambda word: json.loads('{"é": 1}').get(word, 0),
        lambda word: len({word} & BY_STR.keys()) + len(BY_BYTES),
    ],
)
def test_a_lookup_that_cannot_be_known_is_an_error(function):
    assert len(mapped(function, ["a", "b"])) == 2
    with pytest.raises(TypeError, match=r"'é' is not ASCII.*decode\(\)"):
        mapped(function)


def test_ragged_batches_of_text_equal_str():
    rows = gp.Dataset.from_list(["é a", "b"]).map(lambda line: line.split()).ragged_batch(2)
    assert listed(rows.map(lambda batch: batch.values == "é")) == [[True, False, False]]


def test_text_that_looks_like_numbers_stays_text():
    lines, fields = ["1 2", "é 300"], [[b"1", b"2"], ["é".encode(), b"300"]]
    assert mapped(lambda line: line.split(), lines) == fields
    assert mapped(lambda line: np.array(line.split()), lines) == fields
    assert mapped(lambda line: np.array(line.split(), np.float32), ["1 2.5"]) == [[1, 2.5]]


def test_numpy_compares_text_with_its_strings():
    for names in (np.array(["a", "é"]), np.array([b"a", "é".encode()])):
        assert mapped(lambda word, names=names: names == word, ["é", "1"]) == [[False, True], [False, False]]
        assert mapped(lambda word, names=names: word != names, ["é"]) == [[True, False]]
        assert mapped(lambda word, names=names: [word in names, bool(np.isin(word, names))], ["é"]) == [[True] * 2]


@pytest.mark.parametrize("data", [b"", b"\0", b"a\0\0", b"12", b"\xff\0"])
def test_text_keeps_every_byte(data):
    def check(text):
        copies = (text, text[:], text + b"", b"" + text, memoryview(text), pickle.loads(pickle.dumps(text)))
        same = (repr(text), bool(text), list(text), text < data + b"\0") == (repr(data), bool(data), list(data), True)
        return text, [text], same and all(bytes(copy) == data for copy in copies)

    assert mapped(check, [data] * 2) == [(data, [data], True)] * 2


def test_a_fingerprint_covers_the_file_that_captured_text_names(tmp_path):
    def fingerprint(path):
        return gp.Dataset.range(1).map(lambda i: path).fingerprint()

    path = tmp_path / "data"
    path.write_bytes(b"a")
    before = mapped(fingerprint, [path])
    path.write_bytes(b"ab")
    assert mapped(fingerprint, [path]) != before


def test_methods_take_str_and_give_text():
    def check(line):
        return [
            line.startswith(("x", "é")),
            line.split(sep=",")[1] == "b",
            (line.find(","), line.count(",")) == (2, 1),
            line.ljust(5, "-") == "é,b-",
            line * 2 == "é,bé,b",
            np.int64(2) * line == "é,bé,b",
        ]

    assert mapped(check, ["é,b"]) == [[True] * 6]


def test_ragged_rows_of_text_keep_every_byte():
    lines = [b"7\0 \0", b"a"]
    assert mapped(lambda line: gp.Ragged.from_rows([line.split(), []]), lines) == [[[b"7\0", b"\0"], []], [[b"a"], []]]
