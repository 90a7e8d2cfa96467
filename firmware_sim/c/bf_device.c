/* Lays a model out in RAM, hands samples to its collector, and runs each stage on it. */
#include "bf_internal.h"

#define BF_GAP UINT32_MAX /* a value of `skip` that makes the next sample start a new window */

/* C99 has no alignof, but the offset of `word` here is the alignment of a bf_word. */
typedef struct {
    char before;
    bf_word word;
} alignment_probe;

uint32_t bf_ram_bytes(const bf_model *model) {
    uint32_t window_bytes = model->banks * model->bank_bytes;
    return BF_STATE_BYTES + 4 * model->scratch_words + window_bytes + 2 * model->max_features + model->code_bytes;
}

bf_status bf_open(bf_device **opened, const bf_model *model, void *ram, size_t ram_bytes) {
    bf_device *device = (bf_device *)ram;
    uint32_t needed = bf_ram_bytes(model);
    *opened = NULL;
    if (!bf_crc_matches(model->image, model->image_bytes)) return BF_ERROR_BLOB;
    if (needed > ram_bytes || (uintptr_t)ram % offsetof(alignment_probe, word)) return BF_ERROR_RAM;
    bf_clear(ram, (size_t)needed);
    device->model = model;
    BF_SCRATCH(device) = (int32_t *)ram + BF_STATE_BYTES / 4;
    device->samples = (int16_t *)BF_SCRATCH_END(device);
    device->features = device->samples + (size_t)(model->banks * model->bank_bytes / 2);
    device->code = (uint8_t *)(device->features + model->max_features);
    bf_gap(device);
    *opened = device;
    return BF_OK;
}

void bf_gap(bf_device *device) { device->skip = BF_GAP; }

int bf_push(bf_device *device, const int32_t *sample) {
    uint32_t skip = device->skip;
    if (skip) {
        if (skip == BF_GAP) {
            device->filled = device->saturated = 0;
            device->number++; /* a gap takes a number, so only consecutive windows have consecutive numbers */
            device->skip = skip = device->model->lead;
        }
        if (skip) {
            device->skip = skip - 1;
            return 0;
        }
    }
    return device->model->collect(device, sample);
}

bf_status bf_encode(bf_device *device) {
    const bf_model *model = device->model;
    const volatile bf_device *live = device; /* an interrupt may push a sample meanwhile */
    uint32_t number = live->number, encoded = 2 * number + (live->saturated != 0);
    device->encoded = 0;
    if (live->filled != model->taken) return BF_ERROR_WINDOW;
    bf_measure(device);
    if (live->filled != model->taken || live->number != number) return BF_ERROR_WINDOW;
    if (model->landmarks) model->landmarks->run(device);
    model->encode(device);
    device->encoded = encoded;
    return BF_OK;
}

void bf_write_features(const bf_device *device, uint8_t *bytes) {
    for (unsigned i = 0; i < device->model->n_features; i++) {
        *bytes++ = (uint8_t)device->features[i];
        *bytes++ = (uint8_t)(device->features[i] >> 8);
    }
}

void bf_encode_features(bf_device *device) { bf_write_features(device, device->code); }

int bf_classify(bf_device *device) {
    return device->encoded && device->model->classify ? (int)device->model->classify(device) : -1;
}

unsigned bf_fault(const bf_device *device, int label) {
    const bf_check *check = device->model->check;
    return check && device->encoded ? check->fault(device, label) : 0;
}

char *bf_class_name(const bf_model *model, int index, char *name, size_t room) {
    size_t at = 0;
    if (index >= 0 && index < (int)model->n_classes) {
        bf_reader reader = {model->names, model->image + model->image_bytes, model, BF_OK, 0, 0};
        while (index--) bf_take(&reader, bf_uint(&reader, 0, 255));
        size_t length = (size_t)bf_uint(&reader, 0, 255);
        for (; at < length && at + 1 < room; at++) name[at] = (char)BF_FLASH_BYTE(reader.at + at);
    }
    if (room) name[at] = 0;
    return name;
}
