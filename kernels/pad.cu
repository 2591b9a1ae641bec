// out[offsets[row]:offsets[row + 1]] is lengths[row] items from values[starts[row]], then the fill.
#include "common.cuh"

// Neighbouring threads share a row, 2^lane_bits of them, so that their accesses coalesce.
template <typename Word>
__device__ inline void pad(Word* __restrict__ out, const Word* __restrict__ values, const int64_t* starts,
                           const int64_t* lengths, const int64_t* offsets, int64_t rows, int64_t item_words,
                           int64_t lane_bits, Word fill) {
    int64_t row = thread_index() >> lane_bits, lanes = (int64_t)1 << lane_bits;
    if (row >= rows) return;
    int64_t from = starts[row] * item_words, to = offsets[row] * item_words;
    int64_t filled = lengths[row] * item_words, width = offsets[row + 1] * item_words - to;
    int64_t word = thread_index() & (lanes - 1);
    for (; word < filled; word += lanes) out[to + word] = values[from + word];
    for (; word < width; word += lanes) out[to + word] = fill;
}

// The fill value comes repeated over 16 bytes.
#define PAD(BYTES, Word, ...)                                                                                      \
    extern "C" __global__ void pad_##BYTES(Word* out, const Word* values, const int64_t* starts,                   \
                                           const int64_t* lengths, const int64_t* offsets, int64_t rows,           \
                                           int64_t item_words, int64_t lane_bits, uint64_t low, uint64_t high) {   \
        pad<Word>(out, values, starts, lengths, offsets, rows, item_words, lane_bits, __VA_ARGS__);                \
    }

PAD(1, uint8_t, (uint8_t)low)
PAD(2, uint16_t, (uint16_t)low)
PAD(4, uint32_t, (uint32_t)low)
PAD(8, uint64_t, low)
PAD(16, Bytes16, Bytes16{low, high})
