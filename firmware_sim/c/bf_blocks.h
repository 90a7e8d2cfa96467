/* What the feature blocks share. docs/blob.md gives each step and its bound.
 *
 * A block computes only the measurements that are kept, and each becomes a feature as soon as it is taken. Scaled
 * samples are computed again wherever they are needed, so the only large buffer is that of one transform or series.
 */
#ifndef BF_BLOCKS_H
#define BF_BLOCKS_H

#include "bf_internal.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BF_OCTAVE 256 /* what bf_log2 adds for each doubling */

/* How much of a norm is known. Each stage takes a pass over the samples, so it waits until a block asks for it. */
enum { BF_NOTHING, BF_RANGE, BF_ENERGY, BF_ENERGY_ROOT };

/* How a series is scaled so that its peak fills 26 bits, and its energy after that. */
typedef struct {
    int32_t mean8, energy;
    uint16_t energy_root;
    uint8_t peak_bits, known;
} bf_norm;
BF_ASSERT(a_norm_fits, sizeof(bf_norm) == 4 * BF_NORM_WORDS);

/* value * gain + bias is the value less its mean, in 26 bits. The terms wrap around, but their sum is exact. */
#define BF_GAIN(norm) ((uint32_t)BF_POW2(26) >> (norm)->peak_bits)
#define BF_BIAS(norm) ((uint32_t)-(((norm)->mean8 + 4) >> 3) * BF_GAIN(norm))
#define BF_WIDE(value, gain, bias) ((int32_t)((uint32_t)(value) * (gain) + (bias)))
/* The same, rounded to within +-512. */
#define BF_ROUNDING_BIAS(norm) (BF_BIAS(norm) + (uint32_t)BF_POW2(16))
#define BF_SCALED(value, gain, rounding_bias) (BF_WIDE(value, gain, rounding_bias) >> 17)

/* Runs the statement that follows for each of `count` samples, the last first. BF_SAMPLE reads one. */
#define BF_EACH_SAMPLE(at, count) for (size_t at = 2 * (count), more = 1; more && bf_step_back(&at); more = at)
#define BF_SAMPLE(samples, at) ((int32_t)*BF_OFFSET(const int16_t, samples, at))

BF_INLINE int bf_step_back(size_t *at) {
    *at -= 2;
    BF_OPAQUE(*at);
    return 1;
}

/* The state of one pass over a window. */
struct bf_pass {
    const bf_features *front_end;
    size_t window, channels;
    const int16_t *samples;  /* this channel's, or for a block across channels the first one's */
    bf_norm *norm;           /* likewise */
    int32_t *scratch;        /* for a block's own use */
    unsigned measured, used; /* the measurements so far, and how many of them were kept */
    int32_t *sums;           /* of pooled features */
    int16_t *features;
};

/* Moves past up to 16 measurements, and returns a bit for each that is kept, the first lowest. */
unsigned bf_kept(bf_pass *pass, unsigned count);
/* Takes the next of the kept measurements. */
void bf_emit(bf_pass *pass, int32_t measurement);
/* Completes the norm of a channel's samples up to BF_RANGE or BF_ENERGY. */
void bf_normalise(bf_pass *pass, const int16_t *samples, bf_norm *norm, unsigned stage);

/* Eight times sum / count, rounded towards zero. */
int32_t bf_mean8(int32_t sum, size_t count);
/* About 1,024 times part / whole. */
int32_t bf_ratio(int32_t part, int32_t whole);
/* The logarithm of a positive value, in 256ths of a doubling. */
int32_t bf_log2(int32_t value);

BF_INLINE int32_t bf_log_root(const bf_norm *norm) { return bf_log2(norm->energy + BF_POW2(16)) >> 1; }
BF_INLINE int32_t bf_abs(int32_t value) { return value < 0 ? -value : value; }

#ifdef __cplusplus
}
#endif
#endif
