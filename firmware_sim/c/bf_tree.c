/* Evaluates a tree of tables and borders. A branch leads to a class or to a later node, so one pass needs no stack.
 *
 * Each function reads its part of the tree, and computes scores only if it is given a device.
 */
#include "bf_internal.h"

enum { BF_TABLES, BF_BORDER, BF_ONE_VS_REST, BF_SOLVED };

unsigned bf_evaluate_tree(bf_reader *reader, bf_device *device) {
    const bf_tree *tree = reader->model->tree;
    unsigned classes = reader->model->n_classes, end = classes + tree->nodes, next = classes;
    for (unsigned node = classes; node < end && next >= classes && !reader->status; node++) {
        bf_array targets;
        bf_device *scored = node == next ? device : NULL;
        unsigned kind = (unsigned)bf_uint(reader, BF_TABLES, BF_SOLVED);
        unsigned branches = (unsigned)bf_uint(reader, 2, kind == BF_BORDER ? 2 : classes);
        bf_read_array(reader, &targets, branches, 0, (int32_t)end - 1);
        for (unsigned branch = 0; reader->checking && branch < branches; branch++) {
            unsigned target = (unsigned)bf_at(&targets, branch);
            if (target >= classes && target <= node) bf_fail(reader, BF_ERROR_BLOB);
        }
        if (kind == BF_SOLVED) {
            bf_fail(reader, BF_ERROR_FLOATS);
        } else if (kind == BF_TABLES) {
            tree->tables(reader, branches, scored);
        } else {
            tree->borders(reader, kind == BF_BORDER, branches, scored);
        }
        if (scored) next = (unsigned)bf_at(&targets, bf_argmax(scored->scores, branches));
    }
    return next;
}

unsigned bf_classify_tree(bf_device *device) {
    bf_reader reader = {device->model->tree->start, device->model->tree->end, device->model, BF_OK, 0, 0};
    return bf_evaluate_tree(&reader, device);
}

void bf_tables_node(bf_reader *reader, unsigned branches, bf_device *device) {
    bf_tables tables;
    if (bf_read_tables(reader, &tables, branches)) tables.find = reader->model->tree->find;
    if (device) bf_score(device, &tables);
}

typedef struct {
    bf_array weights, constants;
} weight_rows;

static void read_rows(bf_reader *reader, weight_rows *rows, unsigned points, unsigned inputs) {
    int32_t limit = inputs <= 32 ? INT16_MAX : (int32_t)((uint32_t)BF_POW2(20) / inputs);
    bf_read_array(reader, &rows->weights, (uint32_t)points * inputs, -limit, limit);
    bf_read_array(reader, &rows->constants, points, 1 - BF_POW2(30), BF_POW2(30) - 1);
}

/* The sum of array[first + i] * inputs[i], for at least one input and values of up to 24 bits. */
static BF_NOINLINE int32_t dot(const bf_array *array, uint32_t first, const int16_t *inputs, size_t count) {
    const int16_t *end = inputs + count;
    int width = (int)array->width, buffered = 0;
    uint32_t bit_offset = first * array->width, mask = ~(UINT32_MAX << width), buffer = 0;
    const uint8_t *byte = array->bytes + (bit_offset >> 3);
    int32_t sum = 0, base = array->base;
    if (bit_offset & 7) {
        buffer = (uint32_t)BF_FLASH_BYTE(byte++) >> (bit_offset & 7);
        buffered = 8 - (int)(bit_offset & 7);
    }
    do {
        while (buffered < width) {
            buffer |= (uint32_t)BF_FLASH_BYTE(byte++) << buffered;
            buffered += 8;
        }
        sum += ((int32_t)(buffer & mask) + base) * *inputs++;
        buffer >>= width;
        buffered -= width;
    } while (inputs != end);
    return sum;
}

static int32_t row_value(const weight_rows *rows, unsigned point, const int16_t *x, unsigned inputs) {
    return bf_at(&rows->constants, point) + dot(&rows->weights, (uint32_t)point * inputs, x, inputs);
}

/* Each branch from `first` on has a set of borders. If `first` is 1, branch 0 scores 0. */
void bf_borders_node(bf_reader *reader, unsigned first, unsigned branches, bf_device *device) {
    const bf_model *model = reader->model;
    unsigned inputs = model->hyperplanes ? (unsigned)model->bits : model->n_features;
    int16_t *x = NULL;
    if (device) {
        x = model->hyperplanes ? (int16_t *)(device->scores + model->n_classes) : device->features;
        for (unsigned i = 0; model->hyperplanes && i < inputs; i++) x[i] = BF_BIT(device->code, i) ? 1 : -1;
        device->scores[0] = 0;
    }
    reader->has_borders = 1;
    bf_take(reader, 4); /* the unit and the solver, which only probabilities need */
    bf_uint(reader, 0, 1);
    for (unsigned branch = first; branch < branches; branch++) {
        weight_rows selectors, planes;
        unsigned points = (unsigned)bf_uint(reader, 1, 4096), nearest = 0;
        read_rows(reader, &selectors, points, inputs);
        read_rows(reader, &planes, points, inputs);
        if (!device) continue;
        int32_t best_value = INT32_MIN;
        for (unsigned point = 0; point < points; point++) {
            int32_t value = row_value(&selectors, point, x, inputs);
            if (value > best_value) {
                best_value = value;
                nearest = point;
            }
        }
        device->scores[branch] = row_value(&planes, nearest, x, inputs);
    }
}
