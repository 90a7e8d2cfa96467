/* The feature block of summary statistics: of a channel, and of its first differences. */
#include "bf_blocks.h"

/* What `describe` is asked for: six measurements, the energy alone, and whether of the differences. */
enum { BF_MEAN = 1, BF_LOW = 2, BF_HIGH = 4, BF_LOG_RMS = 8, BF_FLATNESS = 16, BF_SKEW = 32 };
enum { BF_STATISTICS = 6, BF_ENERGY_ONLY = 64, BF_DIFFERENCES = 128 };

typedef struct {
    int32_t sum, low, high, skew;
} summary;

/* Each loop is compiled twice, so that the one for samples does not pay for the differences. The samples are visited
 * backwards, so the difference that is 0 by definition comes first, from the last sample and itself. */
BF_INLINE int32_t value_at(const int16_t *x, size_t at, int32_t *later, int differences) {
    int32_t sample = BF_SAMPLE(x, at), value = differences ? *later - sample : sample;
    if (differences) BF_OPAQUE(value);
    *later = sample;
    return value;
}

BF_INLINE void find_range(const int16_t *x, size_t count, summary *found, int differences) {
    int32_t later = x[count - 1], low = differences ? 0 : later, high = low, sum = differences ? later - *x : 0;
    BF_EACH_SAMPLE(at, count) {
        int32_t value = value_at(x, at, &later, differences);
        if (!differences) sum += value;
        if (value < low) low = value;
        if (value > high) high = value;
    }
    found->sum = sum;
    found->low = low;
    found->high = high;
}

BF_INLINE void find_moments(const int16_t *x, size_t count, summary *found, bf_norm *norm, int differences) {
    uint32_t gain = BF_GAIN(norm), bias = BF_ROUNDING_BIAS(norm);
    int32_t later = x[count - 1], sum = 0, energy = 0, skew = 0;
    BF_EACH_SAMPLE(at, count) {
        int32_t scaled = BF_SCALED(value_at(x, at, &later, differences), gain, bias), magnitude = bf_abs(scaled);
        sum += magnitude;
        skew += magnitude * scaled;
        energy += scaled * scaled;
    }
    found->sum = sum;
    found->skew = skew;
    norm->energy = energy;
}

static BF_NOINLINE void range_of_samples(const int16_t *x, size_t count, summary *found) {
    find_range(x, count, found, 0);
}

static BF_NOINLINE void range_of_differences(const int16_t *x, size_t count, summary *found) {
    find_range(x, count, found, 1);
}

static BF_NOINLINE void moments_of_samples(const int16_t *x, size_t count, summary *found, bf_norm *norm) {
    find_moments(x, count, found, norm, 0);
}

static BF_NOINLINE void moments_of_differences(const int16_t *x, size_t count, summary *found, bf_norm *norm) {
    find_moments(x, count, found, norm, 1);
}

static int32_t log_rms(const bf_norm *norm) { return bf_log_root(norm) + BF_OCTAVE * norm->peak_bits; }

/* Takes the passes that are wanted and not yet known, and emits their wanted measurements. */
static void describe(bf_pass *pass, const int16_t *x, bf_norm *norm, unsigned wanted) {
    summary found;
    if (norm->known < BF_RANGE) {
        (wanted & BF_DIFFERENCES ? range_of_differences : range_of_samples)(x, pass->window, &found);
        int32_t mean = ((norm->mean8 = bf_mean8(found.sum, pass->window)) + 4) >> 3;
        norm->peak_bits = (uint8_t)(bf_log2(2 * ((found.high - mean) | (mean - found.low)) + 1) >> 8);
        norm->known = BF_RANGE;
        if (wanted & BF_MEAN) bf_emit(pass, norm->mean8);
        if (wanted & BF_LOW) bf_emit(pass, found.low);
        if (wanted & BF_HIGH) bf_emit(pass, found.high);
    }
    if (!(wanted & (BF_LOG_RMS | BF_FLATNESS | BF_SKEW | BF_ENERGY_ONLY))) return;
    (wanted & BF_DIFFERENCES ? moments_of_differences : moments_of_samples)(x, pass->window, &found, norm);
    norm->known = BF_ENERGY;
    if (wanted & BF_LOG_RMS) bf_emit(pass, log_rms(norm) - (wanted & BF_DIFFERENCES ? log_rms(pass->norm) : 0));
    if (wanted & BF_FLATNESS) bf_emit(pass, bf_log2(found.sum + 256) - bf_log_root(norm));
    if (wanted & BF_SKEW) bf_emit(pass, bf_ratio(found.skew, norm->energy));
}

void bf_normalise(bf_pass *pass, const int16_t *samples, bf_norm *norm, unsigned stage) {
    if (norm->known < stage) describe(pass, samples, norm, stage == BF_ENERGY ? BF_ENERGY_ONLY : 0);
}

void bf_measure_statistics(bf_pass *pass, const bf_block *block) {
    unsigned kept = bf_kept(pass, BF_STATISTICS * ((const bf_statistics *)block)->orders);
    unsigned of_differences = kept >> BF_STATISTICS;
    unsigned of_samples = kept % (1 << BF_STATISTICS) | (of_differences & BF_LOG_RMS ? BF_ENERGY_ONLY : 0);
    bf_norm norm;
    norm.known = pass->norm->known = BF_NOTHING;
    if (of_samples) describe(pass, pass->samples, pass->norm, of_samples);
    if (of_differences) describe(pass, pass->samples, &norm, of_differences | BF_DIFFERENCES);
}
