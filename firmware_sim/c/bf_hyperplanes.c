/* Turns features into sign bits: a bit is 1 where weights . features >= threshold. */
#include "bf_internal.h"

/* A weight is this, plus its stored offset, which is doubled if weights are odd. */
#define BF_LOWEST_WEIGHT(part) (((uint32_t)(part)->weights.base << (part)->odd) + (part)->odd)

/* Dense weights are summed a word at a time, without unpacking them.
 *
 * If rest[i] is the word shifted down by i weights, then weight[i] = rest[i] - (rest[i + 1] << width). So the sum of
 * weight[i] * feature[i] equals that of rest[i] * step[i], where step[i] = feature[i] - (feature[i - 1] << width). The
 * terms wrap around, but their sum is exact. Steps beyond the last weight are multiplied by 0.
 */
BF_INLINE void add_term(uint32_t *sum, uint32_t *rest, uint32_t step, unsigned width) {
    *sum += *rest * step;
    BF_OPAQUE(*sum);
    *rest >>= width;
}

static BF_NOINLINE uint32_t dot_word(uint32_t sum, uint32_t rest, const uint32_t *step, unsigned width) {
    do {
        add_term(&sum, &rest, step[0], width);
        add_term(&sum, &rest, step[1], width);
        add_term(&sum, &rest, step[2], width);
        add_term(&sum, &rest, step[3], width);
        step += 4;
    } while (rest);
    return sum;
}

/* It is safe to read five bytes from anywhere in the weights, since the thresholds and the CRC follow them. */
static BF_NOINLINE void add_word(const bf_weights *part, uint32_t bit_offset, uint32_t mask, uint32_t *sum,
                                 const uint32_t *steps) {
    uint32_t stride = (uint32_t)part->inputs * part->weights.width, *end = sum + part->rows;
    do {
        const uint8_t *byte = part->weights.bytes + (bit_offset >> 3);
        uint32_t rest = BF_FLASH_BYTE(byte + 1) | (uint32_t)BF_FLASH_BYTE(byte + 2) << 8 |
                        (uint32_t)BF_FLASH_BYTE(byte + 3) << 16 | (uint32_t)BF_FLASH_BYTE(byte + 4) << 24;
        uint32_t word = (uint32_t)BF_FLASH_BYTE(byte) >> (bit_offset & 7) | rest << (8 - (bit_offset & 7));
        *sum = dot_word(*sum, word & mask, steps, part->weights.width);
        bit_offset += stride;
    } while (++sum != end);
}

/* Fills in the steps of `count` features, and returns their sum. */
static BF_NOINLINE uint32_t take_steps(uint32_t *step, const int16_t *feature, size_t count, const bf_weights *part) {
    uint32_t total = 0, previous = 0, *end = step + count;
    do {
        uint32_t clipped = (uint32_t)bf_clip(*feature++, part->limit);
        *step = clipped - (previous << part->weights.width);
        total += previous = clipped;
    } while (++step != end);
    return total;
}

/* Takes the features in groups whose weights fill one word, and adds each group to every hyperplane's sum. */
void bf_project_dense(const bf_weights *part, const int16_t *features, uint32_t *sums, uint32_t *steps) {
    unsigned width = part->weights.width, count = width ? BF_WORD_BITS / width : BF_WORD_BITS;
    uint32_t total = 0;
    for (unsigned row = 0; row < part->rows; row++) ((volatile uint32_t *)sums)[row] = 0; /* as in bf_open */
    for (unsigned first = 0; first < part->inputs; first += count) {
        if (count > part->inputs - first) count = part->inputs - first;
        total += take_steps(steps, features + first, count, part);
        add_word(part, (uint32_t)first * width, width ? UINT32_MAX >> (BF_WORD_BITS - count * width) : 0, sums, steps);
    }
    total *= BF_LOWEST_WEIGHT(part);
    for (unsigned row = 0; row < part->rows; row++) sums[row] = (sums[row] << part->odd) + total;
}

/* A place in the stored weights. The buffer and its mask are shifted left by `odd`. */
typedef struct {
    const uint8_t *next;
    uint32_t buffer, mask, lowest_weight;
    int spare_bits, width, width_and_odd; /* the buffer holds `spare_bits` bits that have not been used */
} weight_stream;

/* Adds the features whose flags are set, of which there is at least one. A de Bruijn sequence finds each, so that the
 * others cost nothing. The stream is volatile, so that its constants take no registers. */
static BF_NOINLINE uint32_t add_flagged(uint32_t sum, uint32_t flags, const int16_t *features,
                                        volatile weight_stream *stream) {
    static const uint8_t offsets[] BF_FLASH = {0,  2,  56, 4,  58, 28, 48, 6,  60, 44, 40, 30, 50, 34, 8,  16,
                                               62, 54, 26, 46, 42, 38, 32, 14, 52, 24, 36, 12, 22, 10, 20, 18};
    uint32_t buffer = stream->buffer;
    int spare_bits = stream->spare_bits;
    do {
        if ((spare_bits -= stream->width) < 0) { /* a weight has at most 8 bits */
            const uint8_t *next = stream->next;
            uint32_t bytes = (uint32_t)BF_FLASH_BYTE(next + 2) << 8 | BF_FLASH_BYTE(next + 1);
            BF_OPAQUE(bytes);
            bytes = bytes << 8 | BF_FLASH_BYTE(next);
            stream->next = next + 3;
            BF_OPAQUE(bytes);
            buffer |= bytes << (spare_bits + stream->width_and_odd);
            spare_bits += 24;
        }
        uint32_t lowest = flags & (0 - flags);
        BF_OPAQUE(lowest);
        flags ^= lowest;
        BF_OPAQUE(flags);
        size_t offset = BF_FLASH_BYTE(offsets + (lowest * 0x077CB531u >> 27));
        uint32_t feature = (uint32_t)*BF_OFFSET(const int16_t, features, offset);
        BF_OPAQUE(feature);
        sum += ((buffer & stream->mask) + stream->lowest_weight) * feature;
        BF_OPAQUE(sum);
        buffer >>= stream->width;
    } while (flags);
    stream->spare_bits = spare_bits;
    stream->buffer = buffer;
    return sum;
}

void bf_project_masked(const bf_weights *part, const int16_t *features, uint32_t *sums, uint32_t *scratch) {
    uint32_t flag = 0, mask = ~(UINT32_MAX << part->weights.width) << part->odd;
    int width = (int)part->weights.width;
    weight_stream stream = {part->weights.bytes, 0, mask, BF_LOWEST_WEIGHT(part), 0, width, width + (int)part->odd};
    (void)scratch;
    for (uint32_t *end = sums + part->rows; sums != end; sums++, flag += part->inputs) {
        *sums = 0;
        for (unsigned first = 0; first < part->inputs; first += BF_READ_BITS) {
            unsigned count = part->inputs - first < BF_READ_BITS ? part->inputs - first : BF_READ_BITS;
            uint32_t flags = bf_flags(&part->mask, flag + first) & ~(UINT32_MAX << count);
            if (flags) *sums = add_flagged(*sums, flags, features + first, &stream);
        }
    }
}

void bf_project_clipped(const bf_weights *part, const int16_t *features, uint32_t *sums, uint32_t *scratch) {
    int16_t *clipped = (int16_t *)scratch;
    for (unsigned i = 0; i < part->inputs; i++) clipped[i] = (int16_t)bf_clip(features[i], part->limit);
    bf_project_masked(part, clipped, sums, NULL);
}

/* The scratch memory holds every hyperplane's projection, and then whatever `project` needs. */
void bf_encode_stored(bf_device *device) {
    const bf_hyperplanes *planes = device->model->hyperplanes;
    unsigned bits = planes->weights->rows;
    uint32_t *projections = (uint32_t *)BF_SCRATCH(device);
    planes->weights->project(planes->weights, device->features, projections, projections + bits);
    for (unsigned bit = 0; bit < bits; bit++) {
        bf_set_bit(device->code, bit, (int32_t)projections[bit] >> planes->shift >= bf_at(&planes->thresholds, bit));
    }
}

/* A near-Gaussian integer with a standard deviation of 37, from the sum of a hashed counter's four bytes. */
static int32_t next_gaussian(uint32_t *counter) {
    uint32_t hash = *counter += 0x9E3779B9u;
    hash = (hash ^ hash >> 16) * 0x85EBCA6Bu;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35u;
    hash ^= hash >> 16;
    int32_t sum = (int32_t)((hash & 255) + (hash >> 8 & 255) + (hash >> 16 & 255) + (hash >> 24)) - 510;
    return (sum < 0 ? sum + 3 : sum) >> 2;
}

void bf_encode_seeded(bf_device *device) {
    const bf_model *model = device->model;
    uint32_t counter = model->hyperplanes->seed;
    for (unsigned bit = 0; bit < model->bits; bit++) {
        int32_t sum = 0;
        for (unsigned i = 0; i < model->n_features; i++) sum += next_gaussian(&counter) * device->features[i];
        bf_set_bit(device->code, bit, sum >= (int32_t)model->hyperplanes->dither * next_gaussian(&counter));
    }
}
