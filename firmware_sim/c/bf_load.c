/* Validates an untrusted blob and finds its parts. docs/blob.md gives every field and its range. */
#include "bf_internal.h"

#define BF_MAGIC 0x4D4642u
#define BF_VERSION 2 /* the newest */
#define BF_MAX_SECTION_BYTES BF_POW2(21)
#define BF_MAX_RATE_BITS 0x5368D4A5u /* 10^12 as a float. Of the floats above it, only minus zero is a rate. */
#define BF_MAX_MEASUREMENTS 16384

enum { BF_SIGNAL = 1, BF_FRONT_END, BF_LANDMARKS, BF_HYPERPLANES, BF_CODEBOOK, BF_CLASSES, BF_CLASSIFIER, BF_CHANNELS };
enum { BF_EXCUSED = BF_CHANNELS + 1, BF_SECTIONS = BF_EXCUSED };
enum { BF_HAS_OCTAVES = 4, BF_HAS_FILTERS = 8 };
enum { BF_ODD = 1, BF_MASKED = 2, BF_SEEDED = 4, BF_CLIPPED = 8 };
enum { BF_HAS_PROJECTIONS = 1, BF_HAS_CHECK = 2, BF_NAMES_CAUSES = 4 };

/* For samples that are already in the model's counts. */
static const bf_sensor no_sensor = {&no_sensor, 0,     0,           INT16_MIN, INT16_MIN, 65536, 0,
                                    0,          65536, 0x80000000u, INT16_MIN, INT16_MAX, 0,     0};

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
    if (read_uint(reader, 1, 127) > BF_VERSION) bf_fail(reader, BF_ERROR_VERSION);
    for (unsigned count = read_uint(reader, 2, BF_SECTIONS); count; count--) {
        type = read_uint(reader, type + 1, BF_SECTIONS);
        if (reader->status) return 0;
        bounds[type] = bf_uint(reader, 1, BF_MAX_SECTION_BYTES);
    }
    uint32_t end = (uint32_t)(reader->at - blob);
    for (type = 0; type <= BF_SECTIONS; type++) end = bounds[type] += end;
    if (!bf_take(reader, end + 4 - bounds[0]) || !bf_crc_matches(blob, end + 4)) bf_fail(reader, BF_ERROR_BLOB);
    return end + 4;
}

static BF_NOINLINE void read_signal(bf_reader *reader, bf_model *model) {
    model->window = read_uint(reader, 1, 4096);
    model->hop = bf_uint(reader, 1, BF_POW2(30));
    model->channels = read_uint(reader, 1, model->window == 1 ? 4096 : 64);
    const uint8_t *rate = bf_take(reader, 4);
    uint32_t rate_bits = rate ? bf_bits(rate, 0) : 0;
    if (rate_bits > BF_MAX_RATE_BITS && rate_bits != 0x80000000u) bf_fail(reader, BF_ERROR_BLOB);
    model->rate = rate_bits << 1 >> 1;
    bf_array unused; /* the runtime works in counts */
    bf_read_array(reader, &unused, model->channels, -120, 120);
    bf_read_array(reader, &unused, model->channels, -BF_POW2(22), BF_POW2(22));
    model->collect = bf_collect_window;
    model->taken = model->length = model->window;
    model->banks = 1;
    model->bank_bytes = (uint32_t)2 * model->window * model->channels;
    model->sensors = &no_sensor;
}

/* The most times that a count can be halved. */
static unsigned max_level(unsigned count) {
    unsigned level = 0;
    while (count >>= 1) level++;
    return level;
}

/* Puts a block at the head of a list. */
static void prepend(const bf_block **head, bf_block *block, void (*measure)(bf_pass *, const bf_block *)) {
    block->measure = measure;
    block->next = *head;
    *head = block;
}

/* Each of the next three functions returns how many measurements its blocks take of a window. */
static uint32_t read_octaves(bf_reader *reader, bf_loaded *loaded) {
    bf_model *model = &loaded->model;
    bf_octaves *octaves = &loaded->octaves;
    unsigned levels = octaves->levels = read_uint(reader, 1, max_level(model->window));
    octaves->stride = read_uint(reader, 1, model->window >> levels);
    bf_read_array(reader, &octaves->streamed, model->channels, 0, 1);
    prepend(&loaded->features.streaming, &octaves->block, bf_measure_octaves);
    model->octaves = octaves;
    model->length = model->window / octaves->stride >> levels;
    model->taken = model->length << levels;
    model->lead = model->window - 1 - (model->taken - 1) * octaves->stride;
    model->banks = (model->window - 1) / model->hop + 1;
    model->collect = model->banks > 1 ? bf_collect_overlapping : bf_collect_octaves;
    uint32_t bank_words = (uint32_t)model->channels * (2 * levels + 1) + (model->banks > 1 ? 2 : 0);
    model->bank_bytes = 4 * (bank_words + ((uint32_t)model->channels * model->length + 1) / 2);
    return (uint32_t)model->channels * levels;
}

static uint32_t read_channel_blocks(bf_reader *reader, bf_loaded *loaded, unsigned orders) {
    unsigned window = loaded->model.length, channels = loaded->model.channels;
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
        for (unsigned band = 0; band < bands->bands; band++) {
            if (bf_at(&bands->edges, band) >= bf_at(&bands->edges, band + 1)) bf_fail(reader, BF_ERROR_BLOB);
        }
        prepend(head, &bands->block, bf_measure_bands);
    }
    if (envelopes) prepend(head, &loaded->envelopes.block, bf_measure_envelopes);
    if (segments) prepend(head, &loaded->segments.block, bf_measure_segments);
    loaded->statistics.orders = orders;
    prepend(head, &loaded->statistics.block, orders ? bf_measure_statistics : bf_measure_mean);
    uint32_t per_channel = (orders ? 6 * orders : 1) + segments + envelopes + bands->slices * bands->bands;
    return channels * (per_channel + (lag ? channels - 1 : 0));
}

/* `words` is raised to the length of the longest series. */
static uint32_t read_filters(bf_reader *reader, bf_loaded *loaded, uint32_t *words) {
    bf_filters *filters = &loaded->filters;
    int32_t window = (int32_t)loaded->model.length, channels = (int32_t)loaded->model.channels;
    unsigned count = filters->filters = read_uint(reader, 1, 2048);
    bf_read_array(reader, &filters->shifts, (uint32_t)channels, 0, 15);
    bf_read_array(reader, &filters->channels, count, 0, channels - 1);
    bf_read_array(reader, &filters->partners, count, -channels, channels);
    bf_read_array(reader, &filters->levels, count, 0, (int32_t)max_level(loaded->model.length));
    bf_read_array(reader, &filters->forms, count, 0, 7);
    bf_read_array(reader, &filters->middles, count, 0, window);
    bf_read_array(reader, &filters->spans, count, 0, window);
    bf_read_array(reader, &filters->counts, count, 0, 3);
    uint32_t thresholds = bf_sum(&filters->counts, count);
    bf_read_array(reader, &filters->thresholds, thresholds, -127, 127);
    for (unsigned i = 0; i < count; i++) {
        int32_t length = window >> bf_at(&filters->levels, i), span = bf_at(&filters->spans, i);
        int32_t differenced = bf_at(&filters->forms, i) >> 2;
        if (bf_at(&filters->middles, i) > span || span + differenced >= length) bf_fail(reader, BF_ERROR_BLOB);
        if ((uint32_t)length > *words) *words = (uint32_t)length;
    }
    prepend(&loaded->features.across_channels, &filters->block, bf_measure_filters);
    return 3 * count + thresholds;
}

static BF_NOINLINE void read_front_end(bf_reader *reader, bf_loaded *loaded, unsigned version) {
    bf_model *model = &loaded->model;
    bf_features *front_end = &loaded->features;
    unsigned form = read_uint(reader, 0, version > 1 ? 2 + BF_HAS_OCTAVES + BF_HAS_FILTERS : 2);
    if (form % BF_HAS_OCTAVES > 2) bf_fail(reader, BF_ERROR_BLOB);
    uint32_t measurements = form & BF_HAS_OCTAVES ? read_octaves(reader, loaded) : 0;
    if (reader->status) return;
    measurements += read_channel_blocks(reader, loaded, form % BF_HAS_OCTAVES);
    uint32_t block_words = loaded->bands.size + loaded->bands.bands;
    if (form & BF_HAS_FILTERS) measurements += read_filters(reader, loaded, &block_words);
    if (loaded->pairs.lag) prepend(&front_end->across_channels, &loaded->pairs.block, bf_measure_pairs);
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
    front_end->norms = loaded->pairs.lag ? model->channels : 1;
    reserve_scratch(model, front_end->pooled * count + (uint32_t)BF_NORM_WORDS * front_end->norms + block_words);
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

static void read_weights(bf_reader *reader, bf_model *model, bf_weights *part, unsigned form) {
    uint32_t stored = (uint32_t)part->rows * part->inputs, words = BF_WORD_BITS;
    part->project = bf_project_dense;
    if (form & BF_MASKED) {
        bf_read_array(reader, &part->mask, stored, 0, 1);
        stored = reader->status ? 0 : bf_sum(&part->mask, stored);
        part->project = form & BF_CLIPPED ? bf_project_clipped : bf_project_masked;
        words = form & BF_CLIPPED ? (part->inputs + 1) / 2 : 0;
    }
    reserve_scratch(model, part->rows + words);
    part->odd = form & BF_ODD;
    bf_read_array(reader, &part->weights, stored, -127 >> part->odd, 127 >> part->odd);
}

static BF_NOINLINE void read_hyperplanes(bf_reader *reader, bf_loaded *loaded, unsigned version) {
    bf_model *model = &loaded->model;
    bf_hyperplanes *planes = &loaded->hyperplanes;
    bf_weights *part = &loaded->weights;
    unsigned bits = read_uint(reader, 1, 4096);
    unsigned form = read_uint(reader, 0, version > 1 ? BF_ODD + BF_MASKED + BF_CLIPPED : BF_SEEDED);
    if ((uint32_t)bits * model->n_features > (uint32_t)BF_POW2(24)) bf_fail(reader, BF_ERROR_BLOB);
    model->bits = bits;
    model->hyperplanes = planes;
    if (form & BF_SEEDED) {
        if (form != BF_SEEDED) bf_fail(reader, BF_ERROR_BLOB);
        model->encode = bf_encode_seeded;
        planes->seed = bf_uint(reader, 0, UINT32_MAX);
        planes->dither = bf_uint(reader, 0, BF_POW2(23));
        return;
    }
    model->encode = bf_encode_stored;
    planes->weights = part;
    part->rows = bits;
    part->inputs = model->n_features;
    part->limit = form & BF_CLIPPED ? (int32_t)read_uint(reader, 1, BF_FEATURE_LIMIT - 1) : BF_FEATURE_LIMIT;
    read_weights(reader, model, part, form);
    planes->shift = read_uint(reader, 0, 30);
    bf_read_array(reader, &planes->thresholds, bits, INT32_MIN >> planes->shift, INT32_MAX >> planes->shift);
}

static void read_projections(bf_reader *reader, bf_model *model, bf_projections *part) {
    unsigned rows = part->weights.rows = read_uint(reader, 1, 127);
    part->weights.inputs = read_uint(reader, 1, model->n_features < 512 ? model->n_features : 512);
    part->weights.limit = (int32_t)read_uint(reader, 1, BF_FEATURE_LIMIT);
    part->values = read_uint(reader, 1, rows);
    part->width = read_uint(reader, 1, 6);
    bf_read_array(reader, &part->weights.weights, (uint32_t)rows * part->weights.inputs, -15, 15);
    bf_read_array(reader, &part->centres, rows - part->values + 1, -BF_POW2(23), BF_POW2(23));
    bf_read_array(reader, &part->edges, part->values * ((1u << part->width) - 1), 1 - BF_POW2(30), BF_POW2(30) - 1);
    reserve_scratch(model, rows + BF_WORD_BITS);
    model->bits += part->values * part->width;
    model->projections = part;
    model->encode = bf_encode_projected;
}

static unsigned max_fault(const bf_model *model) {
    return !model->check ? 0 : model->check->bits == 1 ? 1 : BF_DETECTORS + BF_CHANNEL_CAUSES * model->channels;
}

static void read_check(bf_reader *reader, bf_loaded *loaded, unsigned names_causes) {
    bf_model *model = &loaded->model;
    bf_check *check = &loaded->check;
    bf_block *last = loaded->filters.filters ? &loaded->filters.block : loaded->pairs.lag ? &loaded->pairs.block : NULL;
    prepend(last ? &last->next : &loaded->features.across_channels, &check->block, bf_measure_check);
    model->check = check;
    check->fault = bf_checked_fault;
    check->bits = names_causes ? max_level(max_fault(model)) + 1 : 1;
    check->levels = loaded->octaves.levels;
    if (model->window == 1 || model->landmarks || loaded->features.pooled || check->bits > 8) {
        bf_fail(reader, BF_ERROR_BLOB);
    }
    bf_read_array(reader, &check->lows, model->channels, 0, 31);
    bf_read_array(reader, &check->highs, model->channels, 0, 31);
    check->terms = read_uint(reader, 0, 64);
    if (check->terms) {
        int32_t inputs = (int32_t)model->n_features + 2 * (int32_t)model->channels;
        bf_read_array(reader, &check->inputs, BF_DETECTORS * check->terms, 0, inputs - 1);
        bf_read_array(reader, &check->weights, BF_DETECTORS * check->terms, -127, 127);
        bf_read_array(reader, &check->thresholds, BF_DETECTORS, -BF_POW2(24), BF_POW2(24));
    }
    reserve_scratch(model, (uint32_t)BF_NORM_WORDS * loaded->features.norms + model->channels);
    model->max_features = ++model->n_features;
    model->bits += check->bits;
    if (!model->projections) model->encode = bf_encode_checked;
}

/* What may follow stored hyperplanes in their section. */
static BF_NOINLINE void read_rest_of_code(bf_reader *reader, bf_loaded *loaded, unsigned version) {
    if (reader->status || reader->at == reader->end || !loaded->hyperplanes.weights || version == 1) return;
    unsigned parts = read_uint(reader, 1, BF_HAS_PROJECTIONS + BF_HAS_CHECK + BF_NAMES_CAUSES);
    if (parts & BF_HAS_PROJECTIONS) read_projections(reader, &loaded->model, &loaded->projections);
    if (parts & BF_HAS_CHECK) read_check(reader, loaded, parts & BF_NAMES_CAUSES);
    if ((parts & BF_NAMES_CAUSES && !loaded->model.check) || loaded->model.bits > 4096) bf_fail(reader, BF_ERROR_BLOB);
}

static void read_codebook(bf_reader *reader, bf_model *model, bf_codebook *codebook) {
    codebook->run = bf_put_compact;
    codebook->rows = read_uint(reader, 1, 63);
    codebook->gain = read_uint(reader, 0, 7);
    bf_read_array(reader, &codebook->priors, codebook->rows * model->bits, -7, 7);
    model->codebook = codebook;
}

static void skip_names(bf_reader *reader, unsigned count) {
    while (count--) bf_take(reader, read_uint(reader, 0, 255));
}

static void read_classes(bf_reader *reader, bf_model *model) {
    model->n_classes = read_uint(reader, 1, 256 - max_fault(model));
    read_uint(reader, 0, 3);
    model->names = reader->at;
    skip_names(reader, model->n_classes);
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
    uint32_t bounds[BF_SECTIONS + 1] = {0}, image_bytes = read_directory(&reader, bounds), crc = 0;
    for (size_t i = 0; i < sizeof *loaded; i++) ((uint8_t *)loaded)[i] = 0;
    for (unsigned section = BF_SIGNAL; section <= BF_SECTIONS && !reader.status; section++) {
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
        if (section == BF_FRONT_END) read_front_end(&reader, loaded, BF_FLASH_BYTE(blob + 3));
        if (section == BF_LANDMARKS) read_landmarks(&reader, model, &loaded->landmarks);
        if (section == BF_HYPERPLANES) read_hyperplanes(&reader, loaded, BF_FLASH_BYTE(blob + 3));
        if (section == BF_HYPERPLANES) read_rest_of_code(&reader, loaded, BF_FLASH_BYTE(blob + 3));
        if (section == BF_CODEBOOK) read_codebook(&reader, model, &loaded->codebook);
        if (section == BF_CLASSES) read_classes(&reader, model);
        if (section == BF_CLASSIFIER && model->n_classes) read_classifier(&reader, loaded);
        if (section == BF_CHANNELS) skip_names(&reader, model->channels);
        if (section == BF_EXCUSED && model->check) {
            bf_read_array(&reader, &loaded->check.excused, model->n_classes, 0, 255);
        }
        if (reader.at != reader.end) bf_fail(&reader, BF_ERROR_BLOB);
    }
    if (reader.status) return reader.status; /* with no image, bf_open refuses the model too */
    if (model->codebook) model->scratch_words += (model->bits + 1) / 2; /* BF_CODER_OFFSETS */
    model->code_bytes = (unsigned)((model->bits + 7) / 8);
    model->image = blob;
    model->image_bytes = image_bytes;
    return BF_OK;
}
