/* The front end: it runs the feature blocks over a window, and standardises their measurements. */
#include "bf_blocks.h"

/* Both quotients divide magnitudes, so that a processor with no divider needs only the unsigned routine. */
int32_t bf_mean8(int32_t sum, size_t count) {
    uint32_t magnitude = 8 * (uint32_t)bf_abs(sum);
    for (; !(count & 1); count >>= 1) magnitude >>= 1;
    if (count > 1) {
        BF_OPAQUE(count); /* or GCC divides by 1 as well */
        magnitude /= (uint32_t)count;
    }
    return sum < 0 ? -(int32_t)magnitude : (int32_t)magnitude;
}

int32_t bf_ratio(int32_t part, int32_t whole) {
    int32_t magnitude = (int32_t)((uint32_t)bf_abs(part) / ((uint32_t)(whole >> 10) + 1));
    return part < 0 ? -magnitude : magnitude;
}

#define BF_RAISE(bits) (normal >> (32 - (bits)) ? 0 : (normal <<= (bits), top -= (bits)))

int32_t bf_log2(int32_t value) {
    uint32_t normal = (uint32_t)value;
    int32_t top = 31;
    BF_RAISE(16), BF_RAISE(8), BF_RAISE(4), BF_RAISE(2), BF_RAISE(1);
    int32_t fraction = (int32_t)(normal << 1 >> 24);
    return BF_OCTAVE * top + fraction + (fraction * (256 - fraction) * 89 >> 16);
}

unsigned bf_kept(bf_pass *pass, unsigned count) {
    uint32_t flags = bf_flags(&pass->front_end->kept, pass->measured);
    pass->measured += count;
    return (unsigned)(flags & ~(UINT32_MAX << count));
}

/* The arithmetic is unsigned, so that a blob which pools too many measurements overflows harmlessly. */
static void standardise(bf_pass *pass, unsigned feature, int32_t sum) {
    const bf_features *front_end = pass->front_end;
    int32_t scaled = (int32_t)((uint32_t)sum * (uint32_t)bf_short_at(&front_end->gains, feature, 2));
    scaled >>= bf_short_at(&front_end->shifts, feature, 2);
    scaled = (int32_t)((uint32_t)scaled - 64 * (uint32_t)bf_at(&front_end->centres, feature));
    pass->features[feature] = (int16_t)bf_clip(scaled, BF_FEATURE_LIMIT);
}

void bf_emit(bf_pass *pass, int32_t measurement) {
    unsigned used = pass->used++;
    if (pass->front_end->pooled) {
        int32_t *sum = pass->sums + bf_at(&pass->front_end->pools, used);
        *sum = (int32_t)((uint32_t)*sum + (uint32_t)measurement);
    } else {
        standardise(pass, used, measurement);
    }
}

BF_INLINE void run_blocks(bf_pass *pass, const bf_block *block) {
    for (; block; block = block->next) block->measure(pass, block);
}

/* The scratch memory holds the pooled sums, then the norms, then whatever a block needs. */
void bf_measure(bf_device *device) {
    const bf_features *front_end = device->model->features;
    unsigned pooled = front_end->pooled ? front_end->count : 0;
    bf_norm *norms = (bf_norm *)(BF_SCRATCH(device) + pooled);
    bf_pass pass;
    pass.front_end = front_end;
    pass.window = device->model->length;
    pass.channels = device->model->channels;
    pass.samples = device->samples;
    pass.scratch = (int32_t *)(norms + front_end->norms);
    pass.measured = pass.used = 0;
    pass.features = device->features;
    pass.sums = BF_SCRATCH(device);
    for (unsigned i = 0; i < pooled; i++) ((volatile int32_t *)pass.sums)[i] = 0; /* volatile, as in bf_clear */
    run_blocks(&pass, front_end->streaming);
    const int16_t *samples = pass.samples;
    pass.norm = norms;
    for (size_t left = pass.channels; left; left--) {
        run_blocks(&pass, front_end->per_channel);
        pass.samples += pass.window;
        if (front_end->norms > 1) pass.norm++;
    }
    pass.samples = samples;
    pass.norm = norms;
    run_blocks(&pass, front_end->across_channels);
    for (unsigned i = 0; i < pooled; i++) standardise(&pass, i, pass.sums[i]);
}
