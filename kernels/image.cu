// Gather, crop, resize, pad, flip, normalise, cast and change the layout of images, in one pass.
// gpupipe/image/loops.py computes the same values on the CPU, from the same table.
//
// Defined ahead of this text: SOURCE, WORK and TARGET (types), CHANNELS, RESIZES, NORMALIZES, PLANAR and RUN.
#include "common.cuh"

struct Half { uint16_t bits; };
struct BFloat { uint16_t bits; };
typedef SOURCE Source;
typedef WORK Work;
typedef TARGET Target;

// See Axis in gpupipe/image/geometry.py.
struct Axis { int32_t start, extent, scaled, first, step, low, high, size; };
struct Geometry { Axis rows, columns; int32_t reduction; };
// In values, not bytes.
struct Place { int64_t source, row_stride, target; };
struct Affine { Work mean[4], scale[4]; };
// A thread makes RUN pixels of a row, so that it can store RUN values at once.
struct alignas(RUN * sizeof(Target) > 16 ? 16 : RUN * sizeof(Target)) Packet { Target values[RUN]; };

template <typename T> __device__ inline Work to_work(T value) { return (Work)value; }
__device__ inline Work to_work(Half value) { return half_to_float(value.bits); }
__device__ inline Work to_work(BFloat value) { return bfloat16_to_float(value.bits); }

__device__ inline float nearest(float value) { return rintf(value); }
__device__ inline double nearest(double value) { return rint(value); }
template <typename T> __device__ inline void from_work(Work value, T& result) { result = (T)nearest(value); }
__device__ inline void from_work(Work value, float& result) { result = (float)value; }
__device__ inline void from_work(Work value, double& result) { result = value; }
__device__ inline void from_work(Work value, Half& result) { result.bits = float_to_half((float)value); }
__device__ inline void from_work(Work value, BFloat& result) { result.bits = float_to_bfloat16((float)value); }

// Always fused, as on the CPU, so that both devices round a resized pixel the same way.
__device__ inline float fused(float a, float b, float c) { return fmaf(a, b, c); }
__device__ inline double fused(double a, double b, double c) { return fma(a, b, c); }

// A triangle filter around one resized pixel. Lengths are in units that make every one of them an integer.
struct Taps {
    int64_t first, stop, pitch, centre, reach;
    Work total;

    __device__ Taps(const Axis& axis, int64_t reduction, int64_t pixel) {
        int64_t start = axis.start, extent = axis.extent, sum = 0;
        pitch = axis.scaled * reduction;
        centre = 2 * start * axis.scaled + (2 * pixel + 1) * extent;
        reach = 2 * max(extent, pitch);
        first = max((centre - reach + pitch) / (2 * pitch), start / reduction);
        stop = min((centre + reach + pitch - 1) / (2 * pitch), (start + extent + reduction - 1) / reduction);
        for (int64_t tap = first; tap < stop; tap++) sum += height(tap);
        total = (Work)sum;
    }

    __device__ int64_t height(int64_t tap) const {
        int64_t distance = (2 * tap + 1) * pitch - centre;
        return reach - (distance < 0 ? -distance : distance);
    }

    __device__ Work weight(int64_t tap) const { return (Work)height(tap) / total; }
};

__device__ inline void blend(const Source* image, int64_t stride, const Taps& rows, const Taps& columns, Source* pixel) {
    Work sums[CHANNELS] = {};
    for (int64_t x = columns.first; x < columns.stop; x++) {
        Work down[CHANNELS] = {};
        for (int64_t y = rows.first; y < rows.stop; y++) {
            const Source* values = image + y * stride + x * CHANNELS;
            Work weight = rows.weight(y);
            for (int c = 0; c < CHANNELS; c++) down[c] = fused(weight, to_work(values[c]), down[c]);
        }
        Work weight = columns.weight(x);
        for (int c = 0; c < CHANNELS; c++) sums[c] = fused(weight, down[c], sums[c]);
    }
    for (int c = 0; c < CHANNELS; c++) from_work(sums[c], pixel[c]);
}

// With `ids`, an image starts `ids[image] * image_stride` values further into `source`.
extern "C" __global__ void transform_images(
    const Source* __restrict__ source, const int64_t* __restrict__ ids, int64_t image_stride,
    const Geometry* __restrict__ table, const Place* __restrict__ places, Affine affine,
    Target* __restrict__ target, int64_t count, int64_t threads_per_image) {
    int64_t image = thread_index() / threads_per_image;
    if (image >= count) return;
    const Axis rows = table[image].rows, columns = table[image].columns;
    uint32_t runs = (columns.size + RUN - 1) / RUN, run = (uint32_t)(thread_index() - image * threads_per_image);
    if (run >= runs * rows.size) return;
    int row = run / runs, column = run % runs * RUN;

    const Place place = places[image];
    source += place.source + (ids ? ids[image] * image_stride : 0);
    int64_t y = rows.first + rows.step * row;
#if RESIZES
    const Taps row_taps(rows, table[image].reduction, y);
#endif
    Packet packets[CHANNELS];
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        Source pixel[CHANNELS] = {};
        if (row >= rows.low && row < rows.high && column + i >= columns.low && column + i < columns.high) {
            int64_t x = columns.first + columns.step * (column + i);
#if RESIZES
            blend(source, place.row_stride, row_taps, Taps(columns, table[image].reduction, x), pixel);
#else
            for (int c = 0; c < CHANNELS; c++) pixel[c] = source[y * place.row_stride + x * CHANNELS + c];
#endif
        }
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
            int slot = PLANAR ? c * RUN + i : i * CHANNELS + c;
#if NORMALIZES
            from_work((to_work(pixel[c]) - affine.mean[c]) * affine.scale[c], packets[slot / RUN].values[slot % RUN]);
#else
            packets[slot / RUN].values[slot % RUN] = pixel[c];
#endif
        }
    }

    int64_t pixel = (int64_t)row * columns.size + column, plane = (int64_t)rows.size * columns.size;
    int pixels = min(RUN, columns.size - column);
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
        Target* values = target + place.target + (PLANAR ? c * plane + pixel : pixel * CHANNELS + c * RUN);
        if (pixels == RUN && (uint64_t)values % alignof(Packet) == 0) {
            *(Packet*)values = packets[c];
            continue;
        }
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (PLANAR ? i < pixels : c * RUN + i < pixels * CHANNELS) values[i] = packets[c].values[i];
    }
}
