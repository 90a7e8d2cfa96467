/* Compact codes: sign patterns, range-coded with the codebook's bit priors. docs/compact.md gives every step. */
#include "bf_internal.h"

/* Probabilities that a binary decision is 1, in 4,096ths. */
enum { BF_EVEN = 2048, BF_ANOTHER_ROW = 1024, BF_LAST_WINDOW = 256 };

typedef struct {
    bf_writer *writer;
    uint32_t low, high, bits;
    int16_t *offsets;
    const bf_codebook *codebook;
} range_coder;

static void put_bit(range_coder *coder, int bit, int probability) {
    uint32_t middle = coder->low + ((coder->high - coder->low) >> 12) * (uint32_t)probability;
    if (bit) {
        coder->high = middle;
    } else {
        coder->low = middle + 1;
    }
    for (; coder->low >> 24 == coder->high >> 24; coder->low <<= 8, coder->high = coder->high << 8 | 255) {
        bf_put(coder->writer, (unsigned)(coder->low >> 24));
    }
}

/* Bit i's prior plus its adaptive offset. The bit is more likely to be 1 unless this is negative. */
static int bit_logit(const range_coder *coder, unsigned row, uint32_t i) {
    return (row ? 4 * (int)bf_at(&coder->codebook->priors, (row - 1) * coder->bits + i) : 0) + (coder->offsets[i] >> 6);
}

static int confidence_of(int logit) {
    if (logit < 0) logit = -logit;
    return logit < 63 ? logit : 63;
}

/* The probability of a bit's less likely value. It halves with every 8 of confidence. */
static int unlikely_probability(int confidence) { return (16 - (confidence & 7)) << 7 >> (confidence >> 3); }

/* The row that codes a pattern in the fewest bits, estimated in eighths of a bit. The lowest row wins a tie. */
static unsigned cheapest_row(const range_coder *coder, const uint8_t *code, unsigned current) {
    unsigned best = 0;
    int32_t best_cost = INT32_MAX;
    for (unsigned row = 0; row <= coder->codebook->rows; row++) {
        int32_t cost = row == current ? 0 : 40;
        for (uint32_t i = 0; i < coder->bits && cost < best_cost; i++) {
            int logit = bit_logit(coder, row, i), confidence = confidence_of(logit);
            cost += BF_BIT(code, i) == (logit >= 0) ? unlikely_probability(confidence) >> 8 : 8 + confidence;
        }
        if (cost < best_cost) {
            best_cost = cost;
            best = row;
        }
    }
    return best;
}

/* Writes a body of `count` windows, and returns `count`. If the body does not fit, returns the largest number of
 * windows that might. */
static unsigned put_body(range_coder *coder, const bf_batch *batch, unsigned count) {
    unsigned row = coder->codebook->rows + 1;
    coder->low = 0;
    coder->high = UINT32_MAX;
    for (uint32_t i = 0; i < coder->bits; i++) coder->offsets[i] = 0;
    for (unsigned window = 0; window < count; window++) {
        const uint8_t *code = (const uint8_t *)(batch->first + window * batch->sender->stride + BF_BODY);
        unsigned previous_row = row;
        row = cheapest_row(coder, code, previous_row);
        if (window) put_bit(coder, row != previous_row, BF_ANOTHER_ROW);
        for (unsigned mask = 1; row != previous_row && mask <= coder->codebook->rows; mask *= 2) {
            put_bit(coder, (row & mask) != 0, BF_EVEN);
        }
        for (uint32_t i = 0; i < coder->bits; i++) {
            int logit = bit_logit(coder, row, i), probability = unlikely_probability(confidence_of(logit));
            int bit = BF_BIT(code, i);
            if (logit >= 0) probability = 4096 - probability;
            put_bit(coder, bit, probability);
            int offset = coder->offsets[i];
            coder->offsets[i] =
                (int16_t)(offset + (int)coder->codebook->gain * ((4096 * bit - probability) >> 4) - (offset >> 3));
        }
        put_bit(coder, window + 1 == count, BF_LAST_WINDOW);
        if (coder->writer->length >= coder->writer->limit) return window;
    }
    bf_put(coder->writer, (unsigned)(coder->low >> 24) + 1);
    return count;
}

/* Writes a compact frame of as many of the batch's windows as fit. Returns 0, and leaves the batch's count unchanged,
 * if uncompressed bits would be as short. */
int bf_put_compact(bf_batch *batch) {
    const bf_sender *sender = batch->sender;
    unsigned offered = batch->count;
    range_coder coder;
    coder.codebook = sender->device->model->codebook;
    coder.bits = sender->device->model->bits;
    bf_writer *writer = coder.writer = &batch->writer;
    coder.offsets = BF_CODER_OFFSETS(sender->device);
    while (batch->count) {
        unsigned count = batch->count;
        bf_put_header(batch, BF_COMPACT);
        size_t header_bytes = writer->length, plain_bytes = header_bytes + count * sender->body_bytes;
        unsigned fitted = put_body(&coder, batch, count);
        if (fitted == count && writer->length < plain_bytes) return 1;
        if (plain_bytes <= writer->limit) break;
        /* Try again with the largest number of windows that might fit, compressed or not. */
        do count--;
        while (count > fitted && header_bytes + count * sender->body_bytes > writer->limit);
        batch->count = count;
    }
    batch->count = offered;
    return 0;
}
