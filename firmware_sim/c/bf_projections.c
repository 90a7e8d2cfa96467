/* The parts of a code that follow its signs: quantised projections, and the sensor check's fault number. */
#include "bf_blocks.h"

static void append(bf_device *device, unsigned first, unsigned width, unsigned value) {
    for (; width--; value >>= 1) bf_set_bit(device->code, first++, value & 1);
}

static void append_fault(bf_device *device) {
    const bf_model *model = device->model;
    unsigned width = model->check->bits;
    append(device, (unsigned)model->bits - width, width, (unsigned)device->features[model->n_features - 1]);
}

void bf_encode_checked(bf_device *device) {
    bf_encode_stored(device);
    append_fault(device);
}

/* The scratch memory holds every projection, and then what bf_project_dense needs. */
void bf_encode_projected(bf_device *device) {
    const bf_model *model = device->model;
    const bf_projections *part = model->projections;
    int32_t *sums = BF_SCRATCH(device), energy = 0;
    unsigned rows = part->weights.rows, last = part->values - 1, first = model->hyperplanes->weights->rows, edge = 0;
    bf_encode_stored(device);
    bf_project_dense(&part->weights, device->features, (uint32_t *)sums, (uint32_t *)sums + rows);
    for (unsigned row = last; row < rows; row++) energy += bf_abs(sums[row] - bf_at(&part->centres, row - last));
    sums[last] = energy;
    for (unsigned i = 0; i <= last; i++, first += part->width) {
        unsigned value = 0;
        for (unsigned left = (1u << part->width) - 1; left; left--) value += sums[i] >= bf_at(&part->edges, edge++);
        append(device, first, part->width, value ^ value >> 1);
    }
    if (model->check) append_fault(device);
}
