/* The sensor check, which gives each window a fault number. docs/blob.md specifies it. */
#include "bf_blocks.h"

#define BF_RAIL 28672
#define BF_ACTIVITY_OCTAVE (BF_OCTAVE / 4)

/* Returns the magnitude of the samples' sum, and finds the summed distances within their pairs. */
static BF_NOINLINE int32_t sum_pairs(const int16_t *x, size_t count, int32_t *distances) {
    int32_t sum = count & 1 ? x[--count] : 0, total = 0;
    for (const int16_t *end = x + count; x != end; x += 2) {
        int32_t first = x[0], second = x[1];
        sum += first + second;
        total += bf_abs(first - second);
    }
    *distances = total;
    return bf_abs(sum);
}

/* The number of the first detector that fires, or 0. */
static unsigned detect(const bf_pass *pass, const bf_check *check) {
    const int16_t *measured = (const int16_t *)pass->scratch;
    for (unsigned detector = 0, term = 0; check->terms && detector < BF_DETECTORS; detector++) {
        int32_t sum = 0;
        for (unsigned end = term + check->terms; term < end; term++) {
            unsigned input = (unsigned)bf_at(&check->inputs, term);
            sum += bf_at(&check->weights, term) *
                   (input < pass->used ? pass->features[input] : measured[input - pass->used]);
        }
        if (sum > bf_at(&check->thresholds, detector)) return detector + 1;
    }
    return 0;
}

/* The scratch memory takes each channel's activity, and then each one's level. */
void bf_measure_check(bf_pass *pass, const bf_block *block) {
    const bf_check *check = (const bf_check *)block;
    size_t channels = pass->channels, bank_words = 2 * (size_t)check->levels + 1;
    int16_t *measured = (int16_t *)pass->scratch;
    int32_t length = (int32_t)pass->window, shift = (bf_log2(length) >> 8) + 6;
    unsigned certain = 0, fault = 0;
    for (size_t channel = channels; channel--;) {
        int32_t high = bf_at(&check->highs, (uint32_t)channel), distances;
        unsigned base = BF_CHANNEL_CAUSES * (unsigned)channel;
        measured[channel] = measured[channels + channel] = 0;
        if (!high) continue;
        int32_t sum = sum_pairs(pass->samples + channel * pass->window, pass->window, &distances);
        if (check->levels) { /* the bank lies before its means, and a streamed channel's sums start above 0 */
            distances = ((const int32_t *)(const void *)pass->samples - (channels - channel) * bank_words)[1];
            if (distances) distances -= length << check->levels;
        }
        int32_t activity = bf_log2(distances + 1) >> 2, low = bf_at(&check->lows, (uint32_t)channel);
        int32_t octaves = (int32_t)((uint32_t)activity / BF_ACTIVITY_OCTAVE);
        measured[channel] = (int16_t)activity;
        measured[channels + channel] = (int16_t)(sum >> shift);
        if (sum >= BF_RAIL * length) {
            certain = base + BF_RAILED;
        } else if (low && !octaves) {
            certain = base + BF_FLAT;
        } else if (octaves > high) {
            fault = base + BF_LOUD;
        } else if (octaves < low) {
            fault = base + BF_QUIET;
        }
    }
    if (!certain) certain = detect(pass, check);
    if (certain) fault = certain;
    pass->features[pass->used] = (int16_t)(check->bits == 1 ? fault != 0 : fault);
}

unsigned bf_checked_fault(const bf_device *device, int label) {
    const bf_model *model = device->model;
    unsigned fault = (unsigned)device->features[model->n_features - 1];
    unsigned cause = fault < BF_RAILED ? fault : BF_RAILED + fault % BF_CHANNEL_CAUSES;
    int excusing = label >= 0 && label < (int)model->n_classes && model->check->excused.bytes;
    return excusing && bf_at(&model->check->excused, (uint32_t)label) >> cause & 1 ? 0 : fault;
}
