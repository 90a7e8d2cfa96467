/* The feature block of frequency bands: log magnitudes, summed over overlapping Hann windows. */
#include "bf_blocks.h"

/* 2,048 times the sine of an angle from 0 to 1,024, which is half a turn. */
BF_INLINE int32_t sine(int32_t angle) {
    int32_t arch = angle * (1024 - angle) >> 7;
    return arch * (1587 + (461 * arch >> 11)) >> 11;
}

/* Combines `value`, which came from `upper`, with the point `back` bytes from there. Half the difference is half the
 * sum less `value`, with the same rounding. Returns that lower point. */
BF_INLINE int32_t *butterfly(int32_t *upper, ptrdiff_t back, int32_t value) {
    int32_t *lower = BF_OFFSET(int32_t, upper, back), mean = (*lower + value) >> 1;
    *lower = mean;
    *upper = mean - value;
    return lower;
}

/* The butterflies that need no rotation, from `upper` in the last group down to the point `first` of the first. */
static BF_NOINLINE void plain_butterflies(int32_t *upper, const int32_t *first, ptrdiff_t back) {
    for (int32_t *lower; (lower = butterfly(upper, back, *upper)) != first;) {
        upper = BF_OFFSET(int32_t, lower, back);
        BF_OPAQUE(upper);
    }
}

/* The others of one stage, in pairs that share a rotation. `last` and `upper_half` are the upper halves of the
 * last group and of the first. */
static BF_NOINLINE void rotated_butterflies(int32_t *last, const int32_t *upper_half, ptrdiff_t back, int32_t turn) {
    int32_t *low = last, *high = BF_OFFSET(int32_t, last, -back);
    for (int32_t angle = turn; ++low < --high; angle += turn) {
        BF_OPAQUE(angle);
        int32_t sin = sine(angle), cos = sine(512 - angle);
        for (int32_t *a = low, *b = high;;) {
            int32_t along = (*a * cos + *b * sin) >> 11, across = (*a * sin - *b * cos) >> 11;
            a = butterfly(a, back, along);
            b = butterfly(b, back, across);
            if (a < upper_half) break;
            a = BF_OFFSET(int32_t, a, back);
            b = BF_OFFSET(int32_t, b, back);
        }
    }
}

/* Fills `h` with `span` samples under a Hann window, at their bit-reversed places. */
static BF_NOINLINE void apply_window(int32_t *h, size_t size, const int16_t *x, size_t span, const bf_norm *norm) {
    uint32_t step = (uint32_t)BF_POW2(26) / (uint32_t)span, angle = step >> 1;
    uint32_t gain = BF_GAIN(norm), bias = BF_BIAS(norm);
    const int16_t *end = x + span;
    size_t reversed = 0;
    do {
        int32_t root = sine((int32_t)(angle >> 16));
        h[reversed] = (BF_WIDE(*x, gain, bias) >> 7) * (root * root >> 11) >> 11;
        angle += step;
        size_t carry = size; /* count upwards with the bits reversed */
        do reversed ^= carry >>= 1;
        while (carry & ~reversed);
    } while (++x != end);
}

/* The fast Hartley transform of `span` samples from x, padded to `size`. It halves at each stage, so no value grows. */
static void transform(const bf_pass *pass, const int16_t *x, size_t span, size_t size) {
    int32_t *h = pass->scratch, turn = 1024;
    for (size_t t = span < size ? size : 0; t;) ((volatile int32_t *)h)[--t] = 0; /* volatile, as in bf_open */
    apply_window(h, size, x, span, pass->norm);
    for (size_t half = 1; half < size; half *= 2, turn >>= 1) {
        int32_t *last = h + size - half;
        ptrdiff_t back = -(ptrdiff_t)(half * sizeof *h);
        plain_butterflies(last, h, back);
        if (half > 1) plain_butterflies(last + half / 2, h + half / 2, back);
        rotated_butterflies(last, h + half, back, turn);
    }
}

/* The sum of the bins' magnitudes, by the alpha max plus beta min approximation. */
static BF_NOINLINE int32_t magnitudes(const int32_t *up, const int32_t *end, const int32_t *down) {
    int32_t sum = 0;
    do {
        int32_t p = bf_abs(*up++), q = bf_abs(*down--);
        sum += p < q ? q + (3 * p >> 3) : p + (3 * q >> 3);
    } while (up != end);
    return sum;
}

void bf_measure_bands(bf_pass *pass, const bf_block *block) {
    const bf_bands *bands = (const bf_bands *)block;
    size_t size = bands->size, span = size < pass->window ? size : pass->window;
    uint32_t last = bands->transforms * bands->slices - 1;
    int32_t *h = pass->scratch, *sums = h + size; /* a sum starts at 1 if its band is kept, and otherwise stays 0 */
    for (unsigned slice = 0; slice < bands->slices; slice++) {
        int32_t any = 0;
        for (unsigned band = 0; band < bands->bands; band++) any |= sums[band] = (int32_t)bf_kept(pass, 1);
        if (!any) continue;
        bf_normalise(pass, pass->samples, pass->norm, BF_RANGE);
        for (unsigned i = 0; i < bands->transforms; i++) {
            uint32_t start = (slice * bands->transforms + i) * (uint32_t)(pass->window - span) / (last ? last : 1);
            transform(pass, pass->samples + start, span, size);
            for (unsigned band = 0; band < bands->bands; band++) {
                if (!sums[band]) continue;
                size_t k = (size_t)bf_at(&bands->edges, band);
                sums[band] += magnitudes(h + k, h + bf_at(&bands->edges, band + 1), h + size - k);
                if (i + 1 < bands->transforms) continue;
                int32_t peak_bits = pass->norm->peak_bits;
                bf_emit(pass, bf_log2(sums[band] + (BF_POW2(15) >> peak_bits)) + BF_OCTAVE * peak_bits);
            }
        }
    }
}
