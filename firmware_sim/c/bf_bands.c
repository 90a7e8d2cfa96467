/* The feature block of frequency bands: log magnitudes, summed over overlapping Hann windows. */
#include "bf_blocks.h"

/* 2,048 times the sine of an angle from 0 to 1,024, which is half a turn. */
static int32_t sine(int32_t angle) {
    int32_t arch = angle * (1024 - angle) >> 7;
    return arch * (1587 + (461 * arch >> 11)) >> 11;
}

#define BF_BUTTERFLY(h, half, value) ((h)[half] = (*(h) - (value)) >> 1, *(h) = (*(h) + (value)) >> 1)

/* The fast Hartley transform of bit-reversed input, in place. It halves at each stage, so no value grows. */
static BF_NOINLINE void hartley(int32_t *h, size_t size) {
    for (size_t half = 1, turn = 1024; half < size; half *= 2, turn /= 2) {
        for (size_t k = 0; 2 * k <= half; k++) {
            int32_t sin = sine((int32_t)(k * turn)), cos = sine(512 - (int32_t)(k * turn));
            size_t apart = k ? half - 2 * k : 0;
            for (size_t start = k; start < size; start += 2 * half) {
                int32_t *a = h + start, v = a[half];
                if (apart) {
                    int32_t *b = a + apart, w = b[half], other = (v * sin - w * cos) >> 11;
                    v = (v * cos + w * sin) >> 11;
                    BF_BUTTERFLY(b, half, other);
                }
                BF_BUTTERFLY(a, half, v);
            }
        }
    }
}

/* Leaves in the scratch memory the spectrum of `span` samples from x, under a Hann window and padded to `size`. */
static void transform(const bf_pass *pass, const int16_t *x, size_t span, size_t size) {
    int32_t *h = pass->scratch;
    uint32_t step = (uint32_t)BF_POW2(26) / (uint32_t)span, angle = step >> 1;
    for (size_t t = 0, reversed = 0; t < size; t++, angle += step) {
        h[reversed] = 0;
        if (t < span) {
            int32_t root = sine((int32_t)(angle >> 16));
            h[reversed] = (BF_WIDE(x[t * pass->channels], pass->norm) >> 7) * (root * root >> 11) >> 11;
        }
        size_t carry = size; /* count upwards with the bits reversed */
        do reversed ^= carry >>= 1;
        while (carry & ~reversed);
    }
    hartley(h, size);
}

void bf_measure_bands(bf_pass *pass, const bf_block *block) {
    const bf_bands *bands = (const bf_bands *)block;
    size_t size = bands->size, span = size < pass->window ? size : pass->window;
    uint32_t last = bands->transforms * bands->slices - 1;
    int32_t *h = pass->scratch, *sums = h + size;
    for (unsigned slice = 0; slice < bands->slices; slice++) {
        if (!bf_wanted(pass, bands->bands)) continue;
        for (unsigned i = 0; i < bands->transforms; i++) {
            uint32_t start = (slice * bands->transforms + i) * (uint32_t)(pass->window - span) / (last ? last : 1);
            transform(pass, pass->samples + start * pass->channels, span, size);
            size_t k = (size_t)bf_at(&bands->edges, 0);
            for (unsigned band = 0; band < bands->bands; band++) {
                int32_t sum = i ? sums[band] : (BF_POW2(15) >> pass->peak_bits) + 1;
                for (size_t end = (size_t)bf_at(&bands->edges, band + 1); k < end; k++) {
                    int32_t p = bf_abs(h[k]), q = bf_abs(h[size - k]), smaller = p < q ? p : q;
                    sum += p + q - smaller + (3 * smaller >> 3);
                }
                sums[band] = sum;
                if (i + 1 == bands->transforms) bf_emit(pass, bf_log2(sum) + BF_OCTAVE * pass->peak_bits);
            }
        }
    }
}
