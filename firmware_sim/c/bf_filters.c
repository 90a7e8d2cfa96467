/* The feature block of small dilated filters, each pooled over the window.
 *
 * A filter runs on a series in the scratch memory, which its neighbours may share. Each pooling has a loop of its own,
 * which computes the filter's output afresh. That fits the registers of a Cortex-M0+, and needs no second buffer.
 */
#include "bf_blocks.h"

enum { BF_MAGNITUDE = 1, BF_MAXIMUM = 2, BF_MINIMUM = 4, BF_POOLINGS = 3 };
enum { BF_NO_PEAK = 3, BF_DIFFERENCED = 4 };

/* The output is `weight` times one tap, less two others, which lie at these offsets from it. */
typedef struct {
    const int32_t *first, *end;
    ptrdiff_t one, other;
    int32_t weight, highest, lowest;
} filter_taps;

#define BF_OUTPUT(taps, x) ((taps).weight * *(x) - (x)[(taps).one] - (x)[(taps).other])

static BF_NOINLINE int32_t count_above(const filter_taps *filter, int32_t threshold) {
    filter_taps taps = *filter;
    uint32_t count = 0;
    do count += (uint32_t)(threshold - BF_OUTPUT(taps, taps.first)) >> 31;
    while (++taps.first != taps.end);
    return (int32_t)count;
}

static BF_NOINLINE int32_t magnitude_alone(const filter_taps *filter) {
    filter_taps taps = *filter;
    int32_t sum = 0;
    do sum += bf_abs(BF_OUTPUT(taps, taps.first));
    while (++taps.first != taps.end);
    return sum;
}

static BF_NOINLINE int32_t magnitude_and_peaks(filter_taps *filter) {
    filter_taps taps = *filter;
    int32_t sum = 0, highest = 0, lowest = 0;
    do {
        int32_t output = BF_OUTPUT(taps, taps.first);
        if (output < 0) {
            sum -= output;
            if (output < lowest) lowest = output;
        } else {
            sum += output;
            if (output > highest) highest = output;
        }
    } while (++taps.first != taps.end);
    filter->highest = highest;
    filter->lowest = lowest;
    return sum;
}

/* How a channel enters a series: series = (series * sign + (sum >> shift)) >> halving. */
typedef struct {
    size_t count; /* of samples in each sum */
    int shift, halving;
    int32_t sign;
} channel_mix;

static BF_NOINLINE void mix_samples(int32_t *series, const int32_t *end, const int16_t *x, const channel_mix *given) {
    channel_mix mix = *given;
    do *series = (*series * mix.sign + (*x++ >> mix.shift)) >> mix.halving;
    while (++series != end);
}

static BF_NOINLINE void mix_sums(int32_t *series, const int32_t *end, const int16_t *x, const channel_mix *mix) {
    do {
        int32_t sum = 0;
        BF_EACH_SAMPLE(at, mix->count) sum += BF_SAMPLE(x, at);
        x += mix->count;
        *series = (*series * mix->sign + (sum >> mix->shift)) >> mix->halving;
    } while (++series != end);
}

/* A `sign` of 0 replaces the series. Otherwise the series is halved with the channel, after taking this sign. */
static void mix_channel(bf_pass *pass, const bf_filters *filters, unsigned channel, int level, int sign) {
    channel_mix mix = {(size_t)1 << level, level + (int)bf_at(&filters->shifts, channel), sign != 0, sign};
    const int16_t *x = pass->samples + channel * pass->window;
    (level ? mix_sums : mix_samples)(pass->scratch, pass->scratch + (pass->window >> level), x, &mix);
}

/* A filter is linear, so the differences of its output are its output on the series' differences. */
static BF_NOINLINE void take_differences(int32_t *x, const int32_t *end) {
    do *x = x[1] - *x;
    while (++x != end);
}

/* Finds a filter's taps. `held` names the series in the scratch memory, which is replaced if it does not suit. */
static BF_NOINLINE void prepare(bf_pass *pass, const bf_filters *filters, unsigned index, filter_taps *taps,
                                int32_t *held) {
    int channel = (int)bf_at(&filters->channels, index), partner = (int)bf_at(&filters->partners, index);
    int level = (int)bf_at(&filters->levels, index), form = (int)bf_at(&filters->forms, index);
    int differenced = form >= BF_DIFFERENCED, peak = form % BF_DIFFERENCED;
    int32_t name = 2 * (((int32_t)channel * 16 + level) * 16384 + partner), *series = pass->scratch;
    const int32_t *end = series + (pass->window >> level) - differenced;
    if (*held != name + differenced) {
        if (*held != name) {
            if (partner) mix_channel(pass, filters, (unsigned)bf_abs(partner) - 1, level, 0);
            mix_channel(pass, filters, (unsigned)channel, level, (partner > 0) - (partner < 0));
        }
        if (differenced) take_differences(series, end);
        *held = name + differenced;
    }
    ptrdiff_t middle = (ptrdiff_t)bf_at(&filters->middles, index), span = (ptrdiff_t)bf_at(&filters->spans, index);
    ptrdiff_t weighted = peak == 1 ? middle : peak == 2 ? span : 0;
    taps->first = series + weighted;
    taps->end = end - span + weighted;
    taps->one = (peak == 1 ? 0 : middle) - weighted;
    taps->other = (peak == 2 ? 0 : span) - weighted;
    taps->weight = peak == BF_NO_PEAK ? -1 : 2;
}

/* A threshold is stored as a float with three bits of mantissa. */
static int32_t threshold_of(int32_t code) {
    int32_t size = bf_abs(code);
    if (size >= 8) size = (8 + size % 8) << (size / 8 - 1);
    return code < 0 ? -size : size;
}

void bf_measure_filters(bf_pass *pass, const bf_block *block) {
    const bf_filters *filters = (const bf_filters *)block;
    int32_t held = INT32_MAX;
    for (unsigned index = 0, next_threshold = 0; index < filters->filters; index++) {
        unsigned count = (unsigned)bf_at(&filters->counts, index), kept = bf_kept(pass, BF_POOLINGS + count);
        unsigned threshold = next_threshold;
        next_threshold += count;
        if (!kept) continue;
        filter_taps taps;
        prepare(pass, filters, index, &taps, &held);
        if (kept % (1 << BF_POOLINGS)) {
            int32_t positions = (int32_t)(taps.end - taps.first), with_peaks = kept & (BF_MAXIMUM | BF_MINIMUM);
            int32_t magnitude = with_peaks ? magnitude_and_peaks(&taps) : magnitude_alone(&taps);
            int32_t floor = with_peaks ? (magnitude >> ((bf_log2(positions) >> 8) + 1)) + 1 : 0;
            if (kept & BF_MAGNITUDE) bf_emit(pass, bf_log2(magnitude + positions));
            if (kept & BF_MAXIMUM) bf_emit(pass, bf_log2(floor + taps.highest));
            if (kept & BF_MINIMUM) bf_emit(pass, bf_log2(floor - taps.lowest));
        }
        for (kept >>= BF_POOLINGS; kept; kept >>= 1, threshold++) {
            if (kept & 1) bf_emit(pass, 8 * count_above(&taps, threshold_of(bf_at(&filters->thresholds, threshold))));
        }
    }
}
