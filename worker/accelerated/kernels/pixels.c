/* From an image's bytes to a convolution's input, in one pass. pixels.py says what the arguments are. */

#include "simd.h"

typedef struct {
    int64_t count, channels, cells, bfloat16;
    const uint8_t *bytes;
    const float *scale, *limit, *mean, *inverse_std;
    void *results;
} Pixels;

/* To the nearest, and in a tie to the even one. */
INLINE uint16_t as_bfloat16(float number) {
    union { float number; uint32_t bits; } own = {number};
    return (own.bits + 0x7fff + (own.bits >> 16 & 1)) >> 16;
}

INLINE void convert(int64_t channels, int is_normalised, int bfloat16, const Pixels *p) {
    int64_t cells = p->cells, size = channels * cells;
    const float scale = *p->scale, limit = *p->limit, *restrict mean = p->mean, *restrict inverse_std = p->inverse_std;
    for (int64_t first = 0; first < p->count * size; first += size) {
        const uint8_t *restrict bytes = p->bytes + first;
        uint16_t *restrict low = (uint16_t *)p->results + first;
        float *restrict exact = (float *)p->results + first;
        _Pragma("GCC ivdep") for (int64_t cell = 0; cell < cells; cell++)
            for (int64_t channel = 0; channel < channels; channel++) {
                int64_t at = channel * cells + cell;
                float x = bytes[at] * scale;
                if (is_normalised) {
                    x = (x - mean[at]) * inverse_std[at];
                    x = x < -limit ? -limit : x;
                    x = x > limit ? limit : x;
                }
                if (bfloat16) low[cell * channels + channel] = as_bfloat16(x);
                else exact[cell * channels + channel] = x;
            }
    }
}

INLINE void convert_channels(int64_t channels, const Pixels *p) {
    if (p->mean) p->bfloat16 ? convert(channels, 1, 1, p) : convert(channels, 1, 0, p);
    else p->bfloat16 ? convert(channels, 0, 1, p) : convert(channels, 0, 0, p);
}

/* The compiler interleaves whole vectors when it knows how many channels there are. */
void pixels_convert(const Pixels *p) {
    switch (p->channels) {
    case 1: return convert_channels(1, p);
    case 3: return convert_channels(3, p);
    case 4: return convert_channels(4, p);
    default: return convert_channels(p->channels, p);
    }
}
