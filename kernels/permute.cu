// Row ids. `permute` is the twin of gpupipe/core/feistel.py, bit for bit.
#include "common.cuh"

constexpr int ROUNDS = 8;

struct RoundKeys {
    uint32_t key[ROUNDS];
};

__device__ inline uint32_t hash_half(uint32_t half, uint32_t key) {
    uint32_t value = (half ^ key) * 0x9E3779B1u;
    value = (value ^ value >> 15) * 0x85EBCA6Bu;
    return value ^ value >> 13;
}

__device__ inline int64_t encipher(int64_t position, const RoundKeys& keys, int64_t low_bits, int64_t high_count) {
    uint32_t mask = (uint32_t)(((int64_t)1 << low_bits) - 1);
    uint32_t low = (uint32_t)position & mask;
    int64_t high = position >> low_bits;
#pragma unroll
    for (int step = 0; step < ROUNDS; step += 2) {
        high += (int64_t)((uint64_t)hash_half(low, keys.key[step]) * (uint32_t)high_count >> 32);
        if (high >= high_count) high -= high_count;
        low ^= hash_half((uint32_t)high, keys.key[step + 1]) & mask;
    }
    return high << low_bits | low;
}

// ids[row] = start + step * permutation[first + stride * row]
extern "C" __global__ void permute(int64_t* ids, int64_t count, int64_t first, int64_t stride, RoundKeys keys,
                                   int64_t low_bits, int64_t high_count, int64_t size, int64_t start, int64_t step) {
    int64_t row = thread_index();
    if (row >= count) return;
    int64_t id = first + stride * row;
    do {
        id = encipher(id, keys, low_bits, high_count);
    } while (id >= size);
    ids[row] = (int64_t)((uint64_t)start + (uint64_t)step * id);
}

// Unsigned, because the product may pass 2^63 on its way to a result that fits.
extern "C" __global__ void sequence(int64_t* ids, int64_t count, int64_t start, int64_t step) {
    int64_t row = thread_index();
    if (row < count) ids[row] = (int64_t)((uint64_t)start + (uint64_t)step * row);
}
