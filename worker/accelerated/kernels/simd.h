/* Vectors as wide as the processor's, in the notation of GCC and Clang, and the activations on them. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __AVX__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

enum { NONE, ELU, RELU, TANH };

INLINE Floats all(float value) { return value - (Floats){0}; }

INLINE Floats where(Ints mask, Floats then, Floats otherwise) {
    return (Floats)((mask & (Ints)then) | (~mask & (Ints)otherwise));
}

/* The first `count` numbers, of at most a vector's, and then zeros. */
INLINE Floats load_up_to(const float *from, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) return *(const Floats *)from;
#if LANES == 16
    return _mm512_maskz_loadu_ps(count > 0 ? (1 << count) - 1 : 0, from);
#elif LANES == 8
    return _mm256_maskload_ps(from, (__m256i)((Ints){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count));
#else
    return (Floats){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

INLINE void store_up_to(float *to, int64_t count, Floats values) {
    if (__builtin_expect(count >= LANES, 1)) *(Floats *)to = values;
#if LANES == 16
    else _mm512_mask_storeu_ps(to, (1 << count) - 1, values);
#else
    else for (int lane = 0; lane < count; lane++) to[lane] = values[lane];
#endif
}

/* The lanes of a and b in turn, from the `first` on. */
#define TWO_LANES(first) first, first + LANES, first + 1, first + 1 + LANES
#if LANES == 16
#define IN_TURN(first) TWO_LANES(first), TWO_LANES(first + 2), TWO_LANES(first + 4), TWO_LANES(first + 6)
#elif LANES == 8
#define IN_TURN(first) TWO_LANES(first), TWO_LANES(first + 2)
#else
#define IN_TURN(first) TWO_LANES(first)
#endif
#ifdef __clang__
#define INTERLEAVED(a, b, first) __builtin_shufflevector(a, b, IN_TURN(first))
#else
#define INTERLEAVED(a, b, first) __builtin_shuffle(a, b, (Ints){IN_TURN(first)})
#endif

INLINE float total(Floats x) {
    UNROLLED for (int round = 1; round < LANES; round *= 2) x = INTERLEAVED(x, x, 0) + INTERLEAVED(x, x, LANES / 2);
    return x[0];
}

/* NaN stays NaN. */
#if LANES == 16
INLINE Floats at_least(Floats x, float bound) { return _mm512_max_ps(all(bound), x); }
INLINE Floats at_most(Floats x, float bound) { return _mm512_min_ps(all(bound), x); }
#else
INLINE Floats at_least(Floats x, float bound) { return where(x < bound, all(bound), x); }
INLINE Floats at_most(Floats x, float bound) { return where(x > bound, all(bound), x); }
#endif

/* 2ⁿ eʳ with |r| ≤ ln 2 / 2, where Taylor's series to the sixth power is as exact as a float. NaN stays NaN. */
INLINE Floats exponential(Floats x) {
    const float rounder = 0x1.8p23f;
    x = at_least(at_most(x, 80), -80);
    Floats shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    Floats series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
#if LANES == 16
    return _mm512_scalef_ps(series, n);
#else
    return series * (Floats)((((Ints)shifted + 127) & 255) << 23);
#endif
}

INLINE Floats activated(int64_t activation, Floats x) {
    switch (activation) {
    case ELU: return where(x < 0, exponential(x) - 1, x);
    case RELU: return at_least(x, 0);
    case TANH: return 1 - 2 / (exponential(2 * x) + 1);
    default: return x;
    }
}

/* Applies an activation to one vector in place, so that the library can be checked when it loads. */
__attribute__((weak)) void activate(int64_t activation, Floats *x) { *x = activated(activation, *x); }

/* In terms of the activation's output. */
INLINE Floats slope(int64_t activation, Floats y) {
    switch (activation) {
    case ELU: return where(y < 0, y + 1, all(1));
    case RELU: return where(y > 0, all(1), all(0));
    case TANH: return 1 - y * y;
    default: return all(1);
    }
}

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t rounded_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

INLINE void *floats(int64_t count) {
    void *memory = aligned_alloc(64, rounded_up(4 * count + 1, 64));
    if (!memory) abort();
    return memory;
}
