/* Turns features into sign bits: a bit is 1 where weights . features >= threshold. */
#include "bf_internal.h"

static void set_bit(bf_device *device, unsigned index, int value) {
    uint8_t *byte = device->code + (index >> 3);
    *byte = (uint8_t)((index & 7 ? *byte : 0) | value << (index & 7));
}

#define BF_THRESHOLD(planes, bit) (bf_at(&(planes)->thresholds, bit) * BF_POW2((planes)->shift))

/* The sum of weight[i] * feature[i], for weights that are bit-packed in one word, without unpacking them.
 *
 * If rest[i] is the word shifted down by i weights, then weight[i] = rest[i] - (rest[i + 1] << width). So the sum
 * equals that of rest[i] * step[i], where step[i] = feature[i] - (feature[i - 1] << width). The terms wrap around, but
 * their sum is exact.
 */
static BF_NOINLINE uint32_t dot_word(uint32_t rest, const uint32_t *step, unsigned width) {
    uint32_t sum = 0, term = 0;
    do {
        sum += term; /* one iteration late, so that the flags set by the shift can end the loop */
        term = rest * *step++;
    } while (rest >>= width);
    return sum + term;
}

/* Adds one word of weights to each hyperplane's sum. It is safe to read five bytes from anywhere in the weights, since
 * the thresholds and the CRC follow them. */
static BF_NOINLINE void add_word(const bf_model *model, uint32_t bit_offset, uint32_t mask, uint32_t *steps) {
    const bf_array *weights = &model->hyperplanes->weights;
    uint32_t stride = (uint32_t)model->n_features * weights->width;
    uint32_t *sum = steps + BF_WORD_BITS, *end = sum + model->bits;
    do {
        const uint8_t *byte = weights->bytes + (bit_offset >> 3);
        uint32_t rest = BF_FLASH_BYTE(byte + 1) | (uint32_t)BF_FLASH_BYTE(byte + 2) << 8 |
                        (uint32_t)BF_FLASH_BYTE(byte + 3) << 16 | (uint32_t)BF_FLASH_BYTE(byte + 4) << 24;
        uint32_t word = (uint32_t)BF_FLASH_BYTE(byte) >> (bit_offset & 7) | rest << (8 - (bit_offset & 7));
        *sum += dot_word(word & mask, steps, weights->width);
        bit_offset += stride;
    } while (++sum != end);
}

/* Takes the features in groups whose weights fill one word, and adds each group to every hyperplane's sum. */
void bf_encode_dense(bf_device *device) {
    const bf_model *model = device->model;
    const bf_hyperplanes *planes = model->hyperplanes;
    uint32_t *steps = (uint32_t *)BF_SCRATCH(device), *sums = steps + BF_WORD_BITS, total = 0;
    unsigned width = planes->weights.width;
    for (unsigned bit = 0; bit < model->bits; bit++) ((volatile uint32_t *)sums)[bit] = 0; /* as in bf_open */
    for (unsigned i = 0; i < model->n_features;) {
        uint32_t bit_offset = (uint32_t)i * width, previous = 0, mask = 0, *step = steps;
        do {
            uint32_t feature = (uint32_t)device->features[i];
            *step++ = feature - (previous << width);
            total += previous = feature;
            mask = ~(~mask << width);
        } while (++i < model->n_features && width && !(mask >> (BF_WORD_BITS - width)));
        add_word(model, bit_offset, mask, steps);
    }
    total *= ((uint32_t)planes->weights.base << planes->odd) + planes->odd; /* an odd weight is 2 * stored + 1 */
    for (unsigned bit = 0; bit < model->bits; bit++) {
        set_bit(device, bit, (int32_t)((sums[bit] << planes->odd) + total) >= BF_THRESHOLD(planes, bit));
    }
}

void bf_encode_masked(bf_device *device) {
    const bf_hyperplanes *planes = device->model->hyperplanes;
    const int16_t *end = device->features + device->model->n_features;
    const uint8_t *mask = planes->mask.bytes, *next = planes->weights.bytes;
    unsigned width = planes->weights.width, odd = planes->odd, weight_mask = ~(~0u << width);
    unsigned buffered_bits = 0, buffer = 0;
    int32_t min_weight = planes->weights.base * BF_POW2(odd) + (int32_t)odd;
    unsigned flags = 1; /* the mask's next bits, below a sentinel 1 that marks their end */
    for (unsigned bit = 0; bit < device->model->bits; bit++) {
        int32_t sum = 0;
        for (const int16_t *feature = device->features; feature < end; feature++, flags >>= 1) {
            if (flags == 1) flags = 256 | (planes->mask.base ? 255 : planes->mask.width ? BF_FLASH_BYTE(mask++) : 0);
            if (!(flags & 1)) continue;
            if (buffered_bits < width) { /* a weight has at most 8 bits */
                buffer |= (unsigned)BF_FLASH_BYTE(next++) << buffered_bits;
                buffered_bits += 8;
            }
            sum += ((int32_t)((buffer & weight_mask) << odd) + min_weight) * *feature;
            buffer >>= width;
            buffered_bits -= width;
        }
        set_bit(device, bit, sum >= BF_THRESHOLD(planes, bit));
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
        set_bit(device, bit, sum >= (int32_t)model->hyperplanes->dither * next_gaussian(&counter));
    }
}
