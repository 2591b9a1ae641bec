"""A call that works in tf.data binds its arguments in the same way here."""

import inspect

import gpupipe as gp

# tf.data's own runtime has no counterpart here.
NOT_OFFERED = {"options", "with_options", "sparse_batch"}
READERS = ["TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset"]
DELIBERATE = [
    # `finalize` has that place.
    "from_generator: name is not argument 5",
    # It waits for a save on the tf.data service.
    "load has no wait",
]


def parameters(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def differences(name, ours, theirs):
    found = {each.name: (index, each) for index, each in enumerate(parameters(ours))}
    for index, wanted in enumerate(parameters(theirs)):
        if wanted.kind is wanted.VAR_KEYWORD:
            continue
        position, parameter = found.pop(wanted.name, (None, None))
        if parameter is None:
            yield f"{name} has no {wanted.name}"
        elif wanted.kind is not wanted.KEYWORD_ONLY and (position, parameter.kind) != (index, wanted.kind):
            yield f"{name}: {wanted.name} is not argument {index}"
        elif wanted.default is not wanted.empty:
            default = getattr(wanted.default, "as_numpy_dtype", wanted.default)
            if parameter.default != default:
                yield f"{name}: {wanted.name} defaults to {parameter.default!r}, not {default!r}"
    for extra, (_, parameter) in found.items():
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            yield f"{name} also needs {extra}"


def methods(tf):
    return {name for name in dir(tf.data.Dataset) if not name.startswith("_")}


def test_every_method_is_offered(tf):
    assert methods(tf) - set(dir(gp.Dataset)) == NOT_OFFERED


def test_arguments_have_the_same_names_order_and_defaults(tf):
    shared = sorted(methods(tf) & set(dir(gp.Dataset)) - {"element_spec"})
    pairs = [(name, getattr(gp.Dataset, name), getattr(tf.data.Dataset, name)) for name in shared]
    pairs += [(name, getattr(gp, name), getattr(tf.data, name).__init__) for name in READERS]
    found = [difference for pair in pairs for difference in differences(*pair)]
    assert found == DELIBERATE, "\n".join(found)


def test_constants(tf):
    for name in ("AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY"):
        assert getattr(gp, name) == getattr(tf.data, name)
