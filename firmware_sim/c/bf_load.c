/* Validates an untrusted blob and finds its parts. docs/blob.md gives every field and its range. */
#include "bf_internal.h"

#define BF_MAGIC 0x4D4642u
#define BF_VERSION 1
#define BF_MAX_SECTION_BYTES BF_POW2(21)
#define BF_MAX_MEASUREMENTS 16384

enum { BF_SIGNAL = 1, BF_FRONT_END, BF_LANDMARKS, BF_HYPERPLANES, BF_CODEBOOK, BF_CLASSES, BF_CLASSIFIER, BF_CHANNELS };
enum { BF_ODD = 1, BF_MASKED = 2, BF_SEEDED = 4 };

static unsigned read_uint(bf_reader *reader, unsigned low, unsigned high) {
    return (unsigned)bf_uint(reader, low, high);
}

/* The stages use the scratch memory in turn, so it is as large as the largest need. */
static void reserve_scratch(bf_model *model, uint32_t words) {
    if (words > model->scratch_words) model->scratch_words = words;
}

/* Section n lies from bounds[n - 1] to bounds[n], and an absent one is empty. Returns the image's size. */
static uint32_t read_directory(bf_reader *reader, uint32_t *bounds) {
    const uint8_t *blob = reader->at;
    uint32_t magic = 0;
    unsigned type = 0;
    for (unsigned shift = 0; shift < 24; shift += 8) magic |= bf_uint(reader, 0, 127) << shift;
    if (magic != BF_MAGIC) bf_fail(reader, BF_ERROR_BLOB);
    if (read_uint(reader, BF_VERSION, 127) > BF_VERSION) bf_fail(reader, BF_ERROR_VERSION);
    for (unsigned count = read_uint(reader, 2, BF_CHANNELS); count; count--) {
        type = read_uint(reader, type + 1, BF_CHANNELS);
        if (reader->status) return 0;
        bounds[type] = bf_uint(reader, 1, BF_MAX_SECTION_BYTES);
    }
    uint32_t end = (uint32_t)(reader->at - blob);
    for (type = 0; type <= BF_CHANNELS; type++) end = bounds[type] += end;
    if (!bf_take(reader, end + 4 - bounds[0]) || !bf_crc_matches(blob, end + 4)) bf_fail(reader, BF_ERROR_BLOB);
    return end + 4;
}

static void read_signal(bf_reader *reader, bf_model *model) {
    model->window = read_uint(reader, 1, 4096);
    model->hop = bf_uint(reader, 1, BF_POW2(30));
    model->channels = read_uint(reader, 1, model->window == 1 ? 4096 : 64);
    const uint8_t *rate = bf_take(reader, 4);
    for (unsigned i = 0; rate && i < 4; i++) model->has_rate |= BF_FLASH_BYTE(rate + i) != 0;
    reader->at = reader->end; /* the runtime works in counts, so it skips the scales and offsets */
}

/* Puts a block at the head of a list. */
static void prepend(const bf_block **head, bf_block *block, void (*measure)(bf_pass *, const bf_block *)) {
    block->measure = measure;
    block->next = *head;
    *head = block;
}

/* Returns how many measurements the blocks take of a window. */
static uint32_t read_blocks(bf_reader *reader, bf_loaded *loaded) {
    unsigned window = loaded->model.window, channels = loaded->model.channels;
    unsigned orders = loaded->statistics.orders = read_uint(reader, 0, 2);
    unsigned segments = loaded->segments.segments = read_uint(reader, 0, window);
    loaded->segments.centred = read_uint(reader, 0, 1);
    unsigned envelopes = loaded->envelopes.segments = read_uint(reader, 0, orders ? window : 0);
    unsigned lag = loaded->pairs.lag = read_uint(reader, 0, orders ? window - 1 : 0);
    bf_bands *bands = &loaded->bands;
    const bf_block **head = &loaded->features.per_channel;
    bands->bands = read_uint(reader, 0, orders ? 64 : 0);
    if (bands->bands) {
        bands->size = 1u << read_uint(reader, 2, 10);
        bands->transforms = read_uint(reader, 1, 64);
        bands->slices = read_uint(reader, 1, 64 / bands->transforms);
        bf_read_array(reader, &bands->edges, bands->bands + 1, 1, (int32_t)bands->size / 2 + 1);
        prepend(head, &bands->block, bf_measure_bands);
    }
    if (envelopes) prepend(head, &loaded->envelopes.block, bf_measure_envelopes);
    if (segments) prepend(head, &loaded->segments.block, bf_measure_segments);
    prepend(head, &loaded->statistics.block, bf_measure_statistics);
    if (lag) prepend(&loaded->features.across_channels, &loaded->pairs.block, bf_measure_pairs);
    uint32_t per_channel = (orders ? 6 * orders : 1) + segments + envelopes + bands->slices * bands->bands;
    return channels * (per_channel + (lag ? channels - 1 : 0));
}

static void read_front_end(bf_reader *reader, bf_loaded *loaded) {
    bf_model *model = &loaded->model;
    bf_features *front_end = &loaded->features;
    uint32_t measurements = read_blocks(reader, loaded);
    if (measurements > BF_MAX_MEASUREMENTS) {
        bf_fail(reader, BF_ERROR_BLOB);
        return;
    }
    bf_read_array(reader, &front_end->kept, measurements, 0, 1);
    unsigned kept = (unsigned)bf_sum(&front_end->kept, measurements);
    unsigned count = front_end->count = read_uint(reader, 1, kept);
    front_end->pooled = read_uint(reader, count != kept, 1);
    if (front_end->pooled) bf_read_array(reader, &front_end->pools, kept, 0, (int32_t)count - 1);
    bf_read_array(reader, &front_end->gains, count, 1, 63);
    bf_read_array(reader, &front_end->shifts, count, 0, 30);
    bf_read_array(reader, &front_end->centres, count, -BF_POW2(23), BF_POW2(23));
    model->features = front_end;
    model->max_features = model->n_features = count;
    model->bits = (uint32_t)16 * count;
    model->encode = bf_encode_features;
    uint32_t norms = BF_NORM_WORDS * (front_end->across_channels ? model->channels : 1);
    reserve_scratch(model, front_end->pooled * count + norms + loaded->bands.size + loaded->bands.bands);
}

static void read_landmarks(bf_reader *reader, bf_model *model, bf_landmarks *landmarks) {
    unsigned count = read_uint(reader, 1, 4096), step = read_uint(reader, 1, BF_FEATURE_LIMIT);
    int32_t limit = (int32_t)(BF_FEATURE_LIMIT / step);
    bf_read_array(reader, &landmarks->points, (uint32_t)count * model->n_features, -limit, limit);
    landmarks->gain = (int32_t)read_uint(reader, 1, 32767);
    bf_read_array(reader, &landmarks->centres, count, 0, BF_POW2(15));
    landmarks->step = (int32_t)step;
    landmarks->run = bf_measure_distances;
    model->landmarks = landmarks;
    model->n_features = count;
    model->bits = (uint32_t)16 * count;
    if (count > model->max_features) model->max_features = count;
    reserve_scratch(model, count);
}

static void read_hyperplanes(bf_reader *reader, bf_model *model, bf_hyperplanes *planes) {
    uint32_t bits = model->bits = read_uint(reader, 1, 4096), stored = bits * model->n_features;
    unsigned form = read_uint(reader, 0, BF_SEEDED);
    model->hyperplanes = planes;
    model->encode = form == BF_SEEDED ? bf_encode_seeded : form & BF_MASKED ? bf_encode_masked : bf_encode_dense;
    if (form == BF_SEEDED) {
        planes->seed = bf_uint(reader, 0, UINT32_MAX);
        planes->dither = bf_uint(reader, 0, BF_POW2(23));
        return;
    }
    if (form & BF_MASKED) {
        bf_read_array(reader, &planes->mask, stored, 0, 1);
        if (planes->mask.base < 0) bf_fail(reader, BF_ERROR_BLOB); /* the encoder reads the mask's bits directly */
        stored = reader->status ? 0 : bf_sum(&planes->mask, stored);
    }
    reserve_scratch(model, BF_WORD_BITS + bits);
    planes->odd = form & BF_ODD;
    bf_read_array(reader, &planes->weights, stored, -127 >> planes->odd, 127 >> planes->odd);
    planes->shift = read_uint(reader, 0, 30);
    bf_read_array(reader, &planes->thresholds, bits, INT32_MIN >> planes->shift, INT32_MAX >> planes->shift);
}

static void read_codebook(bf_reader *reader, bf_model *model, bf_codebook *codebook) {
    codebook->run = bf_put_compact;
    codebook->rows = read_uint(reader, 1, 63);
    codebook->gain = read_uint(reader, 0, 7);
    bf_read_array(reader, &codebook->priors, codebook->rows * model->bits, -7, 7);
    model->codebook = codebook;
}

static void read_classes(bf_reader *reader, bf_model *model) {
    model->n_classes = read_uint(reader, 1, 256);
    read_uint(reader, 0, 3);
    model->names = reader->at;
    for (unsigned i = 0; i < model->n_classes; i++) bf_take(reader, read_uint(reader, 0, 255));
}

static void read_classifier(bf_reader *reader, bf_loaded *loaded) {
    bf_model *model = &loaded->model;
    unsigned nodes = read_uint(reader, 0, model->n_classes - 1);
    if (nodes) {
        bf_tree tree = {bf_tables_node, bf_find_row, bf_borders_node, nodes, reader->at, reader->end};
        loaded->tree = tree;
        model->tree = &loaded->tree;
        model->classify = bf_classify_tree;
        bf_evaluate_tree(reader, NULL);
    } else {
        if (bf_read_tables(reader, &loaded->tables, model->n_classes)) loaded->tables.find = bf_find_row;
        model->tables = &loaded->tables;
        model->classify = bf_classify_flat;
    }
    reserve_scratch(model, model->n_classes + (reader->has_borders && model->hyperplanes ? (model->bits + 1) / 2 : 0));
}

static uint16_t id_of(uint32_t crc) { return (uint16_t)crc ? (uint16_t)crc : 1; }

bf_status bf_load(bf_loaded *loaded, const uint8_t *blob, size_t max_bytes) {
    bf_model *model = &loaded->model;
    bf_reader reader = {blob, blob + max_bytes, model, BF_OK, 1, 0};
    uint32_t bounds[BF_CHANNELS + 1] = {0}, image_bytes = read_directory(&reader, bounds), crc = 0;
    for (size_t i = 0; i < sizeof *loaded; i++) ((uint8_t *)loaded)[i] = 0;
    for (unsigned section = BF_SIGNAL; section < BF_CHANNELS && !reader.status; section++) {
        reader.at = blob + bounds[section - 1];
        reader.end = blob + bounds[section];
        /* A required section is read even if it is empty, which makes the load fail. */
        int required = section <= BF_FRONT_END || (section == BF_CLASSIFIER && model->n_classes);
        if (reader.at == reader.end && !required) continue;
        uint32_t hashed = bf_flash_crc(crc, reader.at, reader.end);
        if (section <= BF_HYPERPLANES) model->ids[BF_BITS] = model->ids[BF_FEATURES] = id_of(crc = hashed);
        if (section == BF_CODEBOOK) model->ids[BF_COMPACT] = id_of(hashed);
        if (section == BF_CLASSES) model->ids[BF_LABEL] = id_of(hashed);
        if (section == BF_SIGNAL) read_signal(&reader, model);
        if (section == BF_FRONT_END) read_front_end(&reader, loaded);
        if (section == BF_LANDMARKS) read_landmarks(&reader, model, &loaded->landmarks);
        if (section == BF_HYPERPLANES) read_hyperplanes(&reader, model, &loaded->hyperplanes);
        if (section == BF_CODEBOOK) read_codebook(&reader, model, &loaded->codebook);
        if (section == BF_CLASSES) read_classes(&reader, model);
        if (section == BF_CLASSIFIER && model->n_classes) read_classifier(&reader, loaded);
        if (reader.at != reader.end) bf_fail(&reader, BF_ERROR_BLOB);
    }
    if (reader.status) return reader.status; /* with no image, bf_open refuses the model too */
    if (model->codebook) model->scratch_words += (model->bits + 1) / 2; /* BF_CODER_OFFSETS */
    model->code_bytes = (unsigned)((model->bits + 7) / 8);
    model->image = blob;
    model->image_bytes = image_bytes;
    return BF_OK;
}

static uint64_t read_u64(bf_reader *reader) {
    uint64_t low = bf_uint(reader, 0, UINT32_MAX);
    return low | (uint64_t)bf_uint(reader, 0, UINT32_MAX) << 32;
}

bf_status bf_load_sensors(bf_loaded *loaded, bf_sensor *sensors, unsigned channels, size_t max_bytes) {
    bf_model *model = &loaded->model;
    const uint8_t *image = model->image;
    model->image = NULL;
    if (!image || channels != model->channels || max_bytes < model->image_bytes) return BF_ERROR_BLOB;
    const uint8_t *image_crc = image + model->image_bytes - 4;
    bf_reader reader = {image_crc + 4, image + max_bytes, model, BF_OK, 1, 0};
    for (bf_sensor *sensor = sensors; sensor < sensors + channels; sensor++) {
        sensor->start = read_u64(&reader);
        sensor->step = read_u64(&reader);
        sensor->low = bf_sint(&reader);
        sensor->high = bf_sint(&reader);
        sensor->below = bf_uint(&reader, 0, 1) ? BF_POW2(16) : -BF_POW2(16);
    }
    /* The table's CRC covers the image's CRC, so a table that an earlier model left in flash is rejected. */
    bf_take(&reader, 4);
    if (reader.status || !bf_crc_matches(image_crc, (uint32_t)(reader.at - image_crc))) return BF_ERROR_BLOB;
    model->convert = bf_convert;
    model->sensors = sensors;
    model->sensor_step = 1;
    model->image = image;
    return BF_OK;
}
