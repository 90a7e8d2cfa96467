/* Reads a blob's fields, for bf_load and for tree evaluation. docs/blob.md specifies them. */
#include "bf_internal.h"

#define BF_MAX_ROWS (BF_POW2(24) - 1) /* so that cells can be numbered in 32 bits */

enum { BF_RELATIVE = 1, BF_SPARSE = 2 };

void bf_fail(bf_reader *reader, bf_status status) {
    if (reader->status == BF_OK) reader->status = status;
}

const uint8_t *bf_take(bf_reader *reader, uint32_t bytes) {
    const uint8_t *start = reader->at;
    if (bytes > (size_t)(reader->end - start)) {
        bf_fail(reader, BF_ERROR_BLOB);
        return NULL;
    }
    reader->at += bytes;
    return start;
}

uint32_t bf_uint(bf_reader *reader, uint32_t low, uint32_t high) {
    uint32_t value = 0;
    for (unsigned shift = 0; reader->at < reader->end; shift += 7) {
        uint32_t byte = BF_FLASH_BYTE(reader->at++);
        if (shift == 28 && byte > 15) break;
        value |= (byte & 127) << shift;
        if (byte > 127) continue;
        if (value >= low && value <= high) return value;
        break;
    }
    bf_fail(reader, BF_ERROR_BLOB);
    return low;
}

int32_t bf_sint(bf_reader *reader) {
    uint32_t zigzag = bf_uint(reader, 0, UINT32_MAX);
    return (int32_t)(zigzag >> 1 ^ (0 - (zigzag & 1)));
}

void bf_read_array(bf_reader *reader, bf_array *array, uint32_t count, int32_t low, int32_t high) {
    uint32_t span = (uint32_t)high - (uint32_t)low;
    array->base = bf_sint(reader);
    unsigned width = array->width = (unsigned)bf_uint(reader, count > 65536, 31);
    /* An array may be no wider than its range needs, so weights and cells take at most 24 bits. Its bit offsets must
     * also fit 32 bits. */
    if ((width > 1 && !(span >> (width - 1))) || count >> 27) bf_fail(reader, BF_ERROR_BLOB);
    if (count && (uint32_t)array->base - (uint32_t)low > span) bf_fail(reader, BF_ERROR_BLOB);
    array->bytes = reader->at;
    bf_take(reader, (count * width + 7) >> 3);
    while (reader->checking && !reader->status && count--) {
        if ((uint32_t)bf_at(array, count) - (uint32_t)low > span) bf_fail(reader, BF_ERROR_BLOB);
    }
    if (reader->status) {
        array->base = low;
        array->width = 0;
    }
}

uint32_t bf_sum(const bf_array *array, uint32_t count) {
    uint32_t sum = 0;
    while (count--) sum += (uint32_t)bf_at(array, count);
    return sum;
}

/* Returns whether the tables are sparse. If they are, the caller must set their `find`. */
int bf_read_tables(bf_reader *reader, bf_tables *tables, unsigned branches) {
    unsigned form = (unsigned)bf_uint(reader, 0, BF_RELATIVE | BF_SPARSE), sparse = form & BF_SPARSE;
    uint32_t count = tables->count = bf_uint(reader, 0, BF_POW2(16)), total = 0;
    tables->find = NULL;
    tables->branches = branches;
    tables->relative = form & BF_RELATIVE;
    bf_take(reader, 4); /* the scale, which only probabilities need */
    bf_read_array(reader, &tables->bias, branches, -BF_POW2(20), BF_POW2(20));
    bf_read_array(reader, &tables->widths, count, 1, 30);
    bf_read_array(reader, &tables->taps, bf_sum(&tables->widths, count), 0, (int32_t)reader->model->bits - 1);
    if (sparse) bf_read_array(reader, &tables->rows, count, 0, BF_MAX_ROWS);
    for (uint32_t table = 0; table < count && !reader->status; table++) {
        total += (uint32_t)(sparse ? bf_at(&tables->rows, table) : BF_POW2(bf_at(&tables->widths, table)));
        if (total > BF_MAX_ROWS) bf_fail(reader, BF_ERROR_BLOB);
    }
    if (sparse) bf_read_array(reader, &tables->patterns, total, 0, BF_POW2(30) - 1);
    bf_read_array(reader, &tables->cells, total * (branches - tables->relative), -BF_POW2(14), BF_POW2(14));
    return sparse != 0;
}
