/* The layout of a model: where its parts lie in its blob. `bitfleet pack` writes these structs as constants, and
 * bf_load fills them in at run time. docs/blob.md explains the fields.
 *
 * A layout points to the functions that its model needs, so that the linker can drop the others.
 */
#ifndef BF_LAYOUT_H
#define BF_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

/* Raised whenever a struct here changes, so that a model exported for other structs does not compile. */
#define BF_LAYOUT_VERSION 5

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bf_device bf_device;
typedef struct bf_batch bf_batch;
typedef struct bf_pass bf_pass;
typedef struct bf_reader bf_reader;

/* A bit-packed array in the blob. Each value is `base` plus an offset of `width` bits. */
typedef struct {
    const uint8_t *bytes;
    int32_t base;
    unsigned width;
} bf_array;

/* How one channel's counts become the model's. */
typedef struct bf_sensor {
    const struct bf_sensor *next; /* the next channel's, which may be this one again; NULL ends a mapped list */
    /* For the `quick` counts from `first` on, with i = count - first, in arithmetic that wraps at 32 bits:
     * the model's count = (i * coarse_step + coarse_start + ((i * fine_step + fine_start) >> shift)) >> 16. */
    uint8_t shift;
    uint8_t source; /* with an axis map, the offset in bytes of the channel's count in a sample */
    int16_t below; /* what a count under `low` becomes; one over `high` becomes the other end of the range */
    int32_t first;
    uint32_t quick, fine_step, fine_start, coarse_step, coarse_start;
    int32_t low, high; /* the sensor's counts that lie in the model's range */
    /* For the other counts: 2^46 * (the model's count + 65536) = start + (count - low) * step. */
    uint64_t start, step;
} bf_sensor;

/* Each feature block's struct starts with this, which links it into a list. */
typedef struct bf_block {
    void (*measure)(bf_pass *, const struct bf_block *);
    const struct bf_block *next;
} bf_block;

typedef struct {
    bf_block block;
    unsigned levels, stride;
    bf_array streamed;
} bf_octaves;

typedef struct {
    bf_block block;
    unsigned orders;
} bf_statistics;

typedef struct {
    bf_block block;
    unsigned segments, centred;
} bf_segments;

typedef struct {
    bf_block block;
    unsigned segments;
} bf_envelopes;

typedef struct {
    bf_block block;
    unsigned bands, size, transforms, slices;
    bf_array edges;
} bf_bands;

typedef struct {
    bf_block block;
    unsigned lag;
} bf_pairs;

typedef struct {
    bf_block block;
    unsigned filters;
    bf_array shifts, channels, partners, levels, forms, middles, spans, counts, thresholds;
} bf_filters;

/* The front end. Its three lists of blocks run in this order: once, for each channel, and once. */
typedef struct {
    const bf_block *streaming, *per_channel, *across_channels;
    unsigned count, pooled;
    unsigned norms; /* 1, or one for each channel if pairs need them all */
    bf_array kept, gains, shifts, centres, pools;
} bf_features;

typedef struct {
    void (*run)(bf_device *);
    int32_t step, gain;
    bf_array points, centres;
} bf_landmarks;

/* The weights of `rows` hyperplanes on the first `inputs` features, each clipped to `limit`. */
typedef struct bf_weights {
    void (*project)(const struct bf_weights *, const int16_t *features, uint32_t *sums, uint32_t *scratch);
    unsigned rows, inputs, odd;
    int32_t limit;
    bf_array weights, mask;
} bf_weights;

typedef struct {
    const bf_weights *weights; /* NULL if they are seeded */
    unsigned shift;
    uint32_t seed, dither;
    bf_array thresholds;
} bf_hyperplanes;

typedef struct {
    bf_weights weights;
    unsigned values, width;
    bf_array centres, edges;
} bf_projections;

/* The sensor check runs as the last feature block, and its fault number is the last feature. */
typedef struct {
    bf_block block;
    unsigned (*fault)(const bf_device *, int label);
    unsigned bits, levels, terms; /* `levels` are the filter bank's */
    bf_array lows, highs, inputs, weights, thresholds;
    bf_array excused; /* its bytes are NULL if no class excuses a cause */
} bf_check;

typedef struct {
    int (*run)(bf_batch *);
    unsigned rows, gain;
    bf_array priors;
} bf_codebook;

typedef struct bf_tables {
    int32_t (*find)(const struct bf_tables *, uint32_t first, uint32_t rows, uint32_t pattern); /* if sparse */
    uint32_t count;
    unsigned branches, relative;
    bf_array bias, widths, taps, cells, rows, patterns;
} bf_tables;

/* Nodes are read from the blob during evaluation, so a tree takes no RAM however large it is. */
typedef struct {
    void (*tables)(bf_reader *, unsigned branches, bf_device *);
    int32_t (*find)(const bf_tables *, uint32_t, uint32_t, uint32_t);
    void (*borders)(bf_reader *, unsigned first, unsigned branches, bf_device *);
    unsigned nodes;
    const uint8_t *start, *end;
} bf_tree;

typedef struct {
    unsigned window, channels; /* the samples in a window, and the values in a sample */
    unsigned n_features, code_bytes, n_classes;
    uint32_t rate;     /* the bits of the sample rate as a float; 0 if it is not known */
    uint16_t ids[4];   /* the frame id for each bf_kind; 0 if the model cannot make that kind */
    uint32_t hop, bits, scratch_words, max_features, image_bytes;
    const uint8_t *image, *names;
    int (*collect)(bf_device *, const int32_t *);
    unsigned taken, length; /* how many of a window's samples are taken, and how many values a channel keeps */
    unsigned lead;          /* how many samples come before the first that is taken */
    uint32_t banks, bank_bytes; /* the windows that are collected at once, and the RAM of each */
    const bf_octaves *octaves;
    int32_t (*convert)(bf_device *, const bf_sensor *, int32_t); /* NULL if every count is quick */
    const bf_sensor *sensors;
    const bf_features *features;
    const bf_landmarks *landmarks;
    void (*encode)(bf_device *);
    const bf_hyperplanes *hyperplanes;
    const bf_projections *projections;
    const bf_check *check;
    const bf_codebook *codebook;
    unsigned (*classify)(bf_device *);
    const bf_tables *tables;
    const bf_tree *tree;
} bf_model;

int bf_collect_window(bf_device *device, const int32_t *sample);
int bf_collect_one_channel(bf_device *device, const int32_t *sample);
int bf_collect_octaves(bf_device *device, const int32_t *sample);
int bf_collect_overlapping(bf_device *device, const int32_t *sample);
/* The same collectors, for a board whose channels come in another order. */
int bf_collect_window_mapped(bf_device *device, const int32_t *sample);
int bf_collect_octaves_mapped(bf_device *device, const int32_t *sample);
int bf_collect_overlapping_mapped(bf_device *device, const int32_t *sample);
void bf_map_axes(bf_model *model); /* gives a loaded model the right one of those */
int32_t bf_convert(bf_device *device, const bf_sensor *sensor, int32_t count);
void bf_measure_octaves(bf_pass *pass, const bf_block *block);
void bf_measure_mean(bf_pass *pass, const bf_block *block);
void bf_measure_statistics(bf_pass *pass, const bf_block *block);
void bf_measure_segments(bf_pass *pass, const bf_block *block);
void bf_measure_envelopes(bf_pass *pass, const bf_block *block);
void bf_measure_bands(bf_pass *pass, const bf_block *block);
void bf_measure_pairs(bf_pass *pass, const bf_block *block);
void bf_measure_filters(bf_pass *pass, const bf_block *block);
void bf_measure_check(bf_pass *pass, const bf_block *block);
unsigned bf_checked_fault(const bf_device *device, int label);
void bf_measure_distances(bf_device *device);
void bf_encode_features(bf_device *device);
void bf_encode_stored(bf_device *device);
void bf_encode_checked(bf_device *device);
void bf_encode_projected(bf_device *device);
void bf_project_dense(const bf_weights *part, const int16_t *features, uint32_t *sums, uint32_t *scratch);
void bf_project_masked(const bf_weights *part, const int16_t *features, uint32_t *sums, uint32_t *scratch);
void bf_project_clipped(const bf_weights *part, const int16_t *features, uint32_t *sums, uint32_t *scratch);
void bf_encode_seeded(bf_device *device);
int bf_put_compact(bf_batch *batch);
unsigned bf_classify_flat(bf_device *device);
unsigned bf_classify_tree(bf_device *device);
int32_t bf_find_row(const bf_tables *tables, uint32_t first, uint32_t rows, uint32_t pattern);
void bf_tables_node(bf_reader *reader, unsigned branches, bf_device *device);
void bf_borders_node(bf_reader *reader, unsigned first, unsigned branches, bf_device *device);

#ifdef __cplusplus
}
#endif
#endif
