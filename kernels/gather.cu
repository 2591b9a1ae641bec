// out[row] = source[ids[row]], one thread a word. The host picks the widest word that every address is aligned to.
#include "common.cuh"

// `stride` is in words and may be negative. Without `ids`, the rows are first, first + step, ...
template <typename Word>
__device__ inline void gather(Word* __restrict__ out, const Word* __restrict__ source, const int64_t* __restrict__ ids,
                              int64_t first, int64_t step, int64_t stride, int64_t row_words, int64_t words) {
    int64_t index = thread_index();
    if (index >= words) return;
    int64_t row = (uint64_t)index / (uint64_t)row_words;
    int64_t id = ids ? ids[row] : first + step * row;
    out[index] = source[id * stride + (index - row * row_words)];
}

#define GATHER(BYTES, Word)                                                                                        \
    extern "C" __global__ void gather_##BYTES(Word* out, const Word* source, const int64_t* ids, int64_t first,    \
                                              int64_t step, int64_t stride, int64_t row_words, int64_t words) {    \
        gather(out, source, ids, first, step, stride, row_words, words);                                           \
    }

GATHER(1, uint8_t)
GATHER(2, uint16_t)
GATHER(4, uint32_t)
GATHER(8, uint64_t)
GATHER(16, Bytes16)
