/* The feature blocks that sum equal segments of a window: its mean alone, their means, and their log amplitudes. */
#include "bf_blocks.h"

/* Steps through the segments without dividing for each. */
typedef struct {
    const int16_t *start;
    size_t length, shortest, remainder, carried, count, left;
} segment_walk;

static void start_walk(segment_walk *walk, const bf_pass *pass, unsigned count) {
    walk->start = pass->samples;
    walk->length = walk->carried = 0;
    walk->shortest = pass->window / count;
    walk->remainder = pass->window - walk->shortest * count;
    walk->count = walk->left = count;
}

/* Moves to the next segment that is kept. Returns 0 if there is none. */
static int next_segment(segment_walk *walk, bf_pass *pass) {
    while (walk->left) {
        walk->left--;
        walk->start += walk->length;
        walk->length = walk->shortest;
        if ((walk->carried += walk->remainder) >= walk->count) {
            walk->carried -= walk->count;
            walk->length++;
        }
        if (bf_kept(pass, 1)) return 1;
    }
    return 0;
}

static BF_NOINLINE int32_t mean8_of(const int16_t *x, size_t count) {
    int32_t sum = 0;
    BF_EACH_SAMPLE(at, count) sum += BF_SAMPLE(x, at);
    return bf_mean8(sum, count);
}

static BF_NOINLINE int32_t amplitude_of(const int16_t *x, size_t count, const bf_norm *norm) {
    uint32_t gain = BF_GAIN(norm), bias = BF_ROUNDING_BIAS(norm);
    int32_t sum = (int32_t)count;
    BF_EACH_SAMPLE(at, count) sum += bf_abs(BF_SCALED(BF_SAMPLE(x, at), gain, bias));
    return sum;
}

void bf_measure_mean(bf_pass *pass, const bf_block *block) {
    (void)block;
    if (bf_kept(pass, 1)) bf_emit(pass, mean8_of(pass->samples, pass->window));
}

void bf_measure_segments(bf_pass *pass, const bf_block *block) {
    const bf_segments *segments = (const bf_segments *)block;
    segment_walk walk;
    start_walk(&walk, pass, segments->segments);
    if (!next_segment(&walk, pass)) return;
    int32_t base = segments->centred ? mean8_of(pass->samples, pass->window) : 0;
    do bf_emit(pass, mean8_of(walk.start, walk.length) - base);
    while (next_segment(&walk, pass));
}

void bf_measure_envelopes(bf_pass *pass, const bf_block *block) {
    segment_walk walk;
    start_walk(&walk, pass, ((const bf_envelopes *)block)->segments);
    if (!next_segment(&walk, pass)) return;
    bf_normalise(pass, pass->samples, pass->norm, BF_ENERGY);
    int32_t base = bf_log_root(pass->norm);
    do bf_emit(pass, bf_log2(amplitude_of(walk.start, walk.length, pass->norm)) - base);
    while (next_segment(&walk, pass));
}
