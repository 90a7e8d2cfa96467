/* Membership tables, an n-tuple (WiSARD) network: each table adds the row for its sign pattern to the scores. */
#include "bf_internal.h"

/* Reads an array's values several at a time. Each has up to BF_READ_BITS bits. */
typedef struct {
    const uint8_t *bytes;
    uint32_t mask;
    int32_t base;
    unsigned width, per_read;
} unpacker;

static void start_unpacking(unpacker *values, const bf_array *array) {
    values->bytes = array->bytes;
    values->mask = ~(UINT32_MAX << array->width);
    values->base = array->base;
    values->width = array->width;
    values->per_read = array->width ? BF_READ_BITS / array->width : BF_READ_BITS;
}

static BF_NOINLINE void add_values(uint32_t bits, int32_t *score, const int32_t *end, const unpacker *given) {
    unpacker values = *given;
    do {
        *score++ += (int32_t)(bits & values.mask) + values.base;
        bits >>= values.width;
    } while (score != end);
}

/* Adds the values from index `first` on to the scores. */
BF_INLINE void add_row(int32_t *score, unsigned count, const unpacker *values, uint32_t first) {
    for (unsigned part; count; count -= part, score += part, first += part) {
        part = count < values->per_read ? count : values->per_read;
        add_values(bf_bits(values->bytes, first * values->width), score, score + part, values);
    }
}

/* The code's bits at the `count` taps in `bits`, the first lowest. */
static BF_NOINLINE uint32_t tapped_bits(uint32_t bits, unsigned count, const uint8_t *code, const unpacker *taps) {
    uint32_t pattern = 0;
    unsigned left = count;
    do {
        uint32_t tap = (bits & taps->mask) + (uint32_t)taps->base;
        bits >>= taps->width;
        pattern = pattern >> 1 | (uint32_t)(code[tap >> 3] >> (tap & 7)) << 31;
    } while (--left);
    return pattern >> (32 - count);
}

void bf_score(bf_device *device, const bf_tables *tables) {
    int32_t *scores = device->scores + tables->relative;
    unsigned columns = tables->branches - tables->relative;
    unpacker taps, cells;
    start_unpacking(&taps, &tables->taps);
    start_unpacking(&cells, &tables->cells);
    for (unsigned i = 0; i < tables->branches; i++) device->scores[i] = bf_at(&tables->bias, i);
    for (uint32_t table = 0, tap = 0, first_row = 0; table < tables->count; table++) {
        unsigned width = (unsigned)bf_at(&tables->widths, table);
        uint32_t pattern = 0, rows = (uint32_t)BF_POW2(width);
        for (unsigned done = 0, part; done < width; done += part, tap += part) {
            part = width - done < taps.per_read ? width - done : taps.per_read;
            pattern |= tapped_bits(bf_bits(taps.bytes, tap * taps.width), part, device->code, &taps) << done;
        }
        int32_t row = (int32_t)(first_row + pattern);
        if (tables->find) {
            rows = (uint32_t)bf_at(&tables->rows, table);
            row = tables->find(tables, first_row, rows, pattern);
        }
        first_row += rows;
        if (row >= 0) add_row(scores, columns, &cells, (uint32_t)row * columns);
    }
}

unsigned bf_classify_flat(bf_device *device) {
    bf_score(device, device->model->tables);
    return bf_argmax(device->scores, device->model->n_classes);
}

/* Finds a pattern's row by binary search. Returns -1 if it has none. */
int32_t bf_find_row(const bf_tables *tables, uint32_t first, uint32_t rows, uint32_t pattern) {
    for (uint32_t end = first + rows; first < end;) {
        uint32_t middle = (first + end) / 2, found = (uint32_t)bf_at(&tables->patterns, middle);
        if (found == pattern) return (int32_t)middle;
        if (found < pattern) {
            first = middle + 1;
        } else {
            end = middle;
        }
    }
    return -1;
}
