/* Reads the sensor table that follows an image: the full one of docs/firmware.md, or the short one of
 * docs/downlinks.md. */
#include "bf_internal.h"

enum { BF_AS_LINKED = 32, BF_AS_CHANNEL }; /* a lower form is the shift of a conversion that is spelt out */

static uint32_t read_u32(bf_reader *reader) { return bf_uint(reader, 0, UINT32_MAX); }

static uint64_t read_u64(bf_reader *reader) {
    uint64_t low = read_u32(reader);
    return low | (uint64_t)read_u32(reader) << 32;
}

/* A table's CRC covers the CRC before it, so a table that an earlier model left in flash is rejected. */
BF_INLINE int table_is_sound(bf_reader *reader, const uint8_t *start) {
    bf_take(reader, 4);
    return !reader->status && bf_crc_matches(start - 4, (uint32_t)(reader->at - start) + 4);
}

/* The second table only saves time, so a model runs without it. */
static void read_quick_table(bf_reader *reader, bf_sensor *sensors, unsigned channels) {
    const uint8_t *start = reader->at;
    for (bf_sensor *sensor = sensors; sensor < sensors + channels; sensor++) {
        sensor->first = bf_sint(reader);
        sensor->quick = read_u32(reader);
        sensor->fine_step = read_u32(reader);
        sensor->fine_start = read_u32(reader);
        sensor->shift = (uint8_t)bf_uint(reader, 0, 31);
        sensor->coarse_step = read_u32(reader);
        sensor->coarse_start = read_u32(reader);
    }
    if (table_is_sound(reader, start)) return;
    while (channels--) sensors[channels].quick = 0;
}

void bf_map_axes(bf_model *model) {
    model->collect = model->banks > 1 ? bf_collect_overlapping_mapped
                     : model->octaves ? bf_collect_octaves_mapped
                                      : bf_collect_window_mapped;
}

bf_status bf_load_sensors(bf_loaded *loaded, bf_sensor *sensors, unsigned channels, size_t max_bytes) {
    bf_model *model = &loaded->model;
    const uint8_t *image = model->image;
    model->image = NULL;
    if (!image || channels != model->channels || max_bytes < model->image_bytes) return BF_ERROR_BLOB;
    bf_reader reader = {image + model->image_bytes, image + max_bytes, model, BF_OK, 1, 0};
    unsigned mapped = 0;
    for (unsigned channel = 0; channel < channels; channel++) {
        bf_sensor *sensor = sensors + channel;
        sensor->next = channel + 1 < channels ? sensor + 1 : NULL;
        sensor->start = read_u64(&reader);
        sensor->step = read_u64(&reader);
        sensor->low = bf_sint(&reader);
        sensor->high = bf_sint(&reader);
        unsigned wiring = (unsigned)bf_uint(&reader, 0, channels > 64 ? 1 : 127), source = channel ^ wiring >> 1;
        if (source >= channels) bf_fail(&reader, BF_ERROR_BLOB);
        sensor->below = wiring & 1 ? INT16_MAX : INT16_MIN;
        sensor->source = (uint8_t)(source * sizeof(int32_t));
        mapped |= wiring >> 1;
    }
    if (!table_is_sound(&reader, image + model->image_bytes)) return BF_ERROR_BLOB;
    read_quick_table(&reader, sensors, channels);
    if (mapped) bf_map_axes(model);
    model->convert = bf_convert;
    model->sensors = sensors;
    model->image = image;
    return BF_OK;
}

#define BF_PADDING_BYTES (offsetof(bf_sensor, start) - offsetof(bf_sensor, high) - sizeof(int32_t))

const uint8_t *bf_read_short_table(bf_model *model, const bf_sensor *linked, bf_sensor *sensors, const uint8_t *end) {
    const uint8_t *start = model->image + model->image_bytes;
    bf_reader reader;
    reader.at = start;
    reader.end = end;
    reader.status = BF_OK;
    bf_sensor *sensor = sensors;
    for (unsigned channel = 0; channel < model->channels; channel++, linked = linked->next, sensor++) {
        unsigned form = (unsigned)bf_uint(&reader, 0, BF_AS_CHANNEL + channel - 1);
        bf_copy(sensor, form < BF_AS_CHANNEL ? linked : sensors + (form - BF_AS_CHANNEL), sizeof *sensor);
        sensor->next = linked->next ? sensor + 1 : NULL;
        sensor->source = linked->source;
        if (form >= BF_AS_LINKED) continue;
        sensor->shift = (uint8_t)form;
        for (size_t at = offsetof(bf_sensor, first); at < sizeof *sensor; at += sizeof(int32_t)) {
            int32_t word = bf_sint(&reader);
            if (BF_PADDING_BYTES && at == offsetof(bf_sensor, start) - BF_PADDING_BYTES) at += BF_PADDING_BYTES;
            bf_copy((char *)sensor + at, &word, sizeof word);
        }
    }
    model->convert = bf_convert;
    model->sensors = sensors;
    return table_is_sound(&reader, start) ? reader.at : NULL;
}
