// What every kernel shares. It includes nothing, because NVRTC has no standard library.

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

// Copying one is a single 16-byte access.
struct alignas(16) Bytes16 {
    uint64_t low, high;
};

// A launch is rounded up to whole blocks: each kernel compares this with its own count.
__device__ inline int64_t thread_index() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

// float16 and bfloat16 travel as their bits. Narrowing rounds to the nearest, ties to even.
#ifdef __CUDA_ARCH__
__device__ inline float half_to_float(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline uint16_t float_to_half(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

__device__ inline uint16_t double_to_half(double value) {
    uint16_t bits;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
    return bits;
}
#else
inline float half_to_float(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
inline uint16_t float_to_half(float value) { return __builtin_bit_cast(uint16_t, (_Float16)value); }
inline uint16_t double_to_half(double value) { return __builtin_bit_cast(uint16_t, (_Float16)value); }
#endif

__device__ inline float bfloat16_to_float(uint16_t bits) { return __uint_as_float((uint32_t)bits << 16); }

__device__ inline uint16_t float_to_bfloat16(float value) {
    uint32_t bits = __float_as_uint(value);
    // Rounding could carry a NaN into an infinity.
    if ((bits & 0x7FFFFFFFu) > 0x7F800000u) return (uint16_t)((bits >> 16 & 0x8000u) | 0x7FC0u);
    return (uint16_t)((bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16);
}
