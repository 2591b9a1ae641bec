// A run of elementwise operations, one thread a few neighbouring values. gpupipe/tracing/cuda.py fills in the markers.
// The helpers give NumPy's result where C++ has another, or none.
#include "common.cuh"

// float16 and bfloat16 are held as floats, and rounded after every operation.
__device__ inline float round_to_half(float value) { return half_to_float(float_to_half(value)); }
__device__ inline float round_to_bfloat16(float value) { return bfloat16_to_float(float_to_bfloat16(value)); }

// x86 converts through a wider integer, so -1.0 becomes 255 as uint8, where a GPU would give 0.
template <typename T, typename F> __device__ inline T float_to_integer(F value) {
    return value < (F)9223372036854775808.0 ? (T)(int64_t)value : (T)(uint64_t)value;
}

template <typename T> __device__ inline T signed_floor_divide(T a, T b) {
    if (b == 0) return 0;
    if (b == -1) return (T)(0 - (uint64_t)a);
    return (T)(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

template <typename T> __device__ inline T signed_remainder(T a, T b) {
    if (b == 0 || b == -1) return 0;
    T rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? (T)(rest + b) : rest;
}

template <typename F> __device__ inline F float_remainder(F a, F b) {
    F rest = fmod(a, b);
    if (rest == 0) return copysign((F)0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

// Exact where floor(a / b) is not: 1.0 // 0.1 is 9.
template <typename F> __device__ inline F float_floor_divide(F a, F b) {
    if (b == 0) return a / b;
    F rest = fmod(a, b);
    F quotient = (a - rest) / b - (F)(rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return copysign((F)0, a / b);
    F whole = floor(quotient);
    return quotient - whole > (F)0.5 ? whole + 1 : whole;
}

// The exponent is never negative: the host checks that first.
template <typename T> __device__ inline T integer_power(T base, T exponent) {
    uint64_t result = 1, factor = (uint64_t)base;
    for (uint64_t rest = (uint64_t)exponent; rest; rest >>= 1, factor *= factor)
        if (rest & 1) result *= factor;
    return (T)result;
}

// A negative count, or one past the width, shifts everything out.
template <typename T> __device__ inline T shift_left(T value, T count) {
    return (uint64_t)count < 8 * sizeof(T) ? (T)((uint64_t)value << count) : (T)0;
}

template <typename T> __device__ inline T shift_right(T value, T count) {
    return (uint64_t)count < 8 * sizeof(T) ? (T)(value >> count) : (T)(value >> (8 * sizeof(T) - 1) >> 1);
}

// Negative, zero or positive as a is below, equal to or above b.
__device__ inline int compare(int64_t a, uint64_t b) { return a < 0 || (uint64_t)a < b ? -1 : (uint64_t)a > b; }
__device__ inline int compare(uint64_t a, int64_t b) { return -compare(b, a); }

// The place in a source of value `at` of the rows that `ids` names.
__device__ inline int64_t gathered(uint64_t at, const int64_t* ids, uint64_t row_values) {
    uint64_t row = at / row_values;
    return ids[row] * (int64_t)row_values + (int64_t)(at - row * row_values);
}

// Loading or storing one is a single access, of 16 bytes for the widest dtype where sizes and addresses allow.
template <typename T, int LANES> struct alignas(sizeof(T) * LANES) Pack {
    T lanes[LANES];
};

extern "C" __global__ void elementwise(uint64_t count /* PARAMETERS */) {
    const int LANES = /* LANES */;
    uint64_t index = thread_index() * LANES;
    if (index >= count) return;
    /* LOADS */
    typedef Pack</* RESULT */, LANES> Results;
    Results results;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        /* STEPS */
    }
    *(Results*)(out + index) = results;
}
