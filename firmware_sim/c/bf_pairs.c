/* The feature block of pairs of channels: their correlation, and how far the first leads the second. */
#include "bf_blocks.h"

enum { BF_CORRELATION = 1, BF_LEAD = 2 };

typedef struct {
    const int16_t *samples;
    uint32_t gain, bias;
} scaled_series;

/* Returns the square root of the channel's energy. */
static int32_t prepare(bf_pass *pass, size_t channel, scaled_series *series) {
    bf_norm *norm = pass->norm + channel;
    series->samples = pass->samples + channel * pass->window;
    if (norm->known < BF_ENERGY_ROOT) {
        bf_normalise(pass, series->samples, norm, BF_ENERGY);
        norm->energy_root = (uint16_t)bf_isqrt((uint32_t)norm->energy);
        norm->known = BF_ENERGY_ROOT;
    }
    series->gain = BF_GAIN(norm);
    series->bias = BF_ROUNDING_BIAS(norm);
    return norm->energy_root;
}

BF_INLINE int32_t scaled_at(const scaled_series *series, size_t at) {
    int32_t scaled = BF_SCALED(BF_SAMPLE(series->samples, at), series->gain, series->bias);
    BF_OPAQUE(scaled);
    return scaled;
}

static BF_NOINLINE int32_t product_of(const scaled_series *pair, size_t count) {
    int32_t sum = 0;
    BF_EACH_SAMPLE(at, count) sum += scaled_at(pair, at) * scaled_at(pair + 1, at);
    return sum;
}

typedef struct {
    int32_t product, lead;
} pair_sums;

/* Stepping by the lag makes each sample the earlier one of the next step, so it is scaled only once. */
static BF_NOINLINE void add_lagged(const scaled_series *pair, size_t at, size_t end, size_t step, pair_sums *sums) {
    int32_t product = sums->product, lead = sums->lead, a_then = 0, b_then = 0;
    do {
        int32_t a_now = scaled_at(pair, at), behind = a_now * b_then;
        BF_OPAQUE(behind);
        b_then = scaled_at(pair + 1, at);
        lead += (a_then * b_then - behind) >> 1;
        a_then = a_now;
        product += a_then * b_then;
    } while ((at += step) < end);
    sums->product = product;
    sums->lead = lead;
}

void bf_measure_pairs(bf_pass *pass, const bf_block *block) {
    size_t lag = ((const bf_pairs *)block)->lag;
    for (size_t first = 0; first < pass->channels; first++) {
        for (size_t second = first + 1; second < pass->channels; second++) {
            unsigned kept = bf_kept(pass, 2);
            if (!kept) continue;
            scaled_series pair[2];
            pair_sums sums = {0, 0};
            int32_t whole = prepare(pass, first, pair) * prepare(pass, second, pair + 1);
            if (kept & BF_LEAD) {
                for (size_t at = 0; at < 2 * lag; at += 2) add_lagged(pair, at, 2 * pass->window, 2 * lag, &sums);
            } else {
                sums.product = product_of(pair, pass->window);
            }
            if (kept & BF_CORRELATION) bf_emit(pass, bf_ratio(sums.product, whole));
            if (kept & BF_LEAD) bf_emit(pass, bf_ratio(sums.lead, whole >> 2));
        }
    }
}
