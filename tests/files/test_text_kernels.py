import sys

import numpy as np

from gpupipe.devices.cpu.text_kernels import texts_at


def test_each_text_is_made_once_and_owned_by_the_array():
    texts = texts_at(np.frombuffer(b"ab\0cdef", np.uint8), np.array([3, 7, 0]), np.array([4, 0, 3]))
    assert texts.tolist() == [b"cdef", b"", b"ab\0"]
    first, fresh = texts[0], bytes(bytearray(b"cdef"))
    del texts
    assert sys.getrefcount(first) == sys.getrefcount(fresh)
