// Lets g++ build a barrier-free CUDA kernel, and run its threads one after another.
#include <math.h>
#include <setjmp.h>
#include <string.h>

// The C library may have defined these differently from the kernels' own header.
#define int8_t cuda_int8_t
#define int64_t cuda_int64_t
#define uint64_t cuda_uint64_t

#define __global__
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Dim3 { unsigned x, y, z; };
static thread_local Dim3 threadIdx, blockIdx, blockDim, gridDim;

#define VECTORS(name, T)                                                          \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
    struct alignas(4 * sizeof(T) > 16 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uchar, unsigned char) VECTORS(ushort, unsigned short) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long) VECTORS(float, float) VECTORS(double, double)

template <typename A, typename B> inline auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <typename A, typename B> inline auto max(A a, B b) -> decltype(a + b) { return a < b || a != a ? b : a; }
template <typename T> inline T __ldg(const T* address) { return *address; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline int __float2int_rn(float value) { return (int)rintf(value); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline double rsqrt(double value) { return 1 / sqrt(value); }

namespace host {
static thread_local jmp_buf misaligned;

// r: a pointer that is only read; w: any other pointer; f: a float; v: any other value.
template <typename T> constexpr char kind = 'v';
template <typename T> constexpr char kind<T*> = 'w';
template <typename T> constexpr char kind<const T*> = 'r';
template <> constexpr char kind<float> = 'f';
template <> constexpr char kind<double> = 'f';

template <typename... Parameters> int describe(void (*)(Parameters...), char* kinds, int* sizes) {
    int count = 0;
    ((kinds[count] = kind<Parameters>, sizes[count++] = sizeof(Parameters)), ...);
    return count;
}

template <typename T> T fetch(const char*& arguments) {
    T value;
    memcpy(&value, arguments, sizeof(T));
    arguments += sizeof(T);
    return value;
}

// Backwards, so that a kernel that counts on the order of its threads goes wrong.
template <typename... Parameters> struct Launch {
    Launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, Parameters... values) {
        gridDim = {blocks, 1, 1}, blockDim = {threads, 1, 1};
        for (blockIdx.x = blocks; blockIdx.x--;)
            for (threadIdx.x = threads; threadIdx.x--;) kernel(values...);
    }
};

template <typename... Parameters>
int run(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, const char* arguments) {
    if (setjmp(misaligned)) return 1;
    Launch<Parameters...>{kernel, blocks, threads, fetch<Parameters>(arguments)...};
    return 0;
}
}  // namespace host

// The sanitiser calls this before a misaligned access, or one through a null pointer.
extern "C" __attribute__((visibility("hidden"))) void __ubsan_handle_type_mismatch_v1(void*, void*) {
    longjmp(host::misaligned, 1);
}

#define EXPORT(name)                                                                                    \
    extern "C" int describe_##name(char* kinds, int* sizes) { return host::describe(name, kinds, sizes); } \
    extern "C" int run_##name(unsigned blocks, unsigned threads, const char* arguments) {               \
        return host::run(name, blocks, threads, arguments);                                             \
    }
