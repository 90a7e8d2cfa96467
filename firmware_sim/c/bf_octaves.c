/* The Haar filter bank, which runs as the samples arrive, so that only the means that it leaves are stored.
 *
 * A bank lies at `device->samples`. It has the same words for each channel, and after them the means. Each level has
 * two words: the first value of a pair, which at level 0 is still in the sensor's counts, and the sum of the pairs'
 * distances. The channel's last word takes what the top level passes on.
 */
#include "bf_blocks.h"
#include "bf_sensor.h"

enum { BF_FIRST, BF_DISTANCES, BF_LEVEL_WORDS };

#define BF_CHANNEL_WORDS(octaves) (BF_LEVEL_WORDS * (size_t)(octaves)->levels + 1)
#define BF_BANK(device) ((int32_t *)(void *)(device)->samples)

/* Starts a window at its first sample. A streamed channel's sums start above 0, which tells it from the others. */
static BF_NOINLINE void start(bf_device *device) {
    const bf_model *model = device->model;
    int32_t *word = BF_BANK(device);
    device->filled = 1;
    device->saturated = 0;
    for (unsigned channel = 0; channel < model->channels; channel++, word++) {
        int32_t floor = bf_at(&model->octaves->streamed, channel) * (int32_t)model->taken;
        for (unsigned left = model->octaves->levels; left; left--, word += BF_LEVEL_WORDS) word[BF_DISTANCES] = floor;
    }
}

/* Stores the top level's means. Returns 1 if they complete the window. */
static BF_NOINLINE int store_means(bf_device *device) {
    const bf_model *model = device->model;
    unsigned levels = model->octaves->levels;
    size_t words = BF_CHANNEL_WORDS(model->octaves), end = words * model->channels;
    const int32_t *top = BF_BANK(device) + words - 1, *last = BF_BANK(device) + end - 1;
    for (int16_t *mean = (int16_t *)(BF_BANK(device) + end) + (device->filled >> levels) - 1;; top += words) {
        *mean = (int16_t)(*top >> levels);
        if (top == last) break;
        mean += model->length;
    }
    if (device->filled != model->taken) return 0;
    device->skip = model->banks * model->hop - model->window + model->lead;
    device->number++;
    return 1;
}

/* Takes the second sample of a pair. Their sum completes a pair at each level before `depth`, and starts one there. */
BF_INLINE void add_pair(bf_device *device, const int32_t *sample, size_t depth_bytes, size_t channel_bytes, int mapped) {
    const bf_sensor *sensor = device->model->sensors;
    int32_t *channel = BF_BANK(device), *end = BF_OFFSET(int32_t, channel, channel_bytes * device->model->channels);
    do {
        if (channel[BF_DISTANCES]) {
            int32_t second = bf_model_count(device, sensor, mapped ? BF_MAPPED_COUNT(sample, sensor) : *sample);
            int32_t first = bf_model_count(device, sensor, channel[BF_FIRST]);
            int32_t *level = channel, *last = BF_OFFSET(int32_t, channel, depth_bytes);
            do {
                int32_t distance = first - second;
                second += first;
                BF_OPAQUE(second);
                level[BF_DISTANCES] += bf_abs(distance);
                level += BF_LEVEL_WORDS;
                first = level[BF_FIRST];
            } while (level != last);
            level[BF_FIRST] = second;
        }
        channel = BF_OFFSET(int32_t, channel, channel_bytes);
        sensor = sensor->next;
        sample += !mapped;
    } while (mapped ? sensor != NULL : channel != end);
}

static BF_NOINLINE void add_plain_pair(bf_device *device, const int32_t *sample, size_t depth, size_t channel_bytes) {
    add_pair(device, sample, depth, channel_bytes, 0);
}

static BF_NOINLINE void add_mapped_pair(bf_device *device, const int32_t *sample, size_t depth, size_t channel_bytes) {
    add_pair(device, sample, depth, channel_bytes, 1);
}

BF_INLINE int collect(bf_device *device, const int32_t *sample, int mapped) {
    const bf_model *model = device->model;
    size_t channel_bytes = 4 * BF_CHANNEL_WORDS(model->octaves);
    unsigned filled = device->filled++;
    device->skip = model->octaves->stride - 1;
    if (filled & 1) {
        size_t depth_bytes = 4 * BF_LEVEL_WORDS;
        while (depth_bytes + 4 != channel_bytes && (filled >>= 1) & 1) depth_bytes += 4 * BF_LEVEL_WORDS;
        (mapped ? add_mapped_pair : add_plain_pair)(device, sample, depth_bytes, channel_bytes);
        return depth_bytes + 4 == channel_bytes ? store_means(device) : 0;
    }
    if (!filled || filled == model->taken) start(device);
    int32_t *channel = BF_BANK(device);
    const int32_t *end = sample + model->channels;
    const bf_sensor *sensor = model->sensors;
    do {
        channel[BF_FIRST] = mapped ? BF_MAPPED_COUNT(sample, sensor) : *sample++;
        channel = BF_OFFSET(int32_t, channel, channel_bytes);
    } while (mapped ? (sensor = sensor->next) != NULL : sample != end);
    return 0;
}

int bf_collect_octaves(bf_device *device, const int32_t *sample) { return collect(device, sample, 0); }

int bf_collect_octaves_mapped(bf_device *device, const int32_t *sample) { return collect(device, sample, 1); }

/* When windows overlap, each has a bank of its own, which follows these fields of the device. */
typedef struct {
    uint32_t skip;
    uint16_t filled, saturated;
} bank_state;

BF_INLINE int collect_in_banks(bf_device *device, const int32_t *sample, int mapped) {
    const bf_model *model = device->model;
    bank_state *bank = (bank_state *)BF_SCRATCH_END(device), *completed = NULL;
    int restarting = !device->filled;
    for (uint32_t index = 0; index < model->banks; index++, bank = (bank_state *)((char *)bank + model->bank_bytes)) {
        if (restarting) {
            bank->skip = index * model->hop;
            bank->filled = 0;
        }
        if (bank->skip) {
            bank->skip--;
            continue;
        }
        device->samples = (int16_t *)(bank + 1);
        device->filled = bank->filled;
        device->saturated = bank->saturated;
        if ((mapped ? bf_collect_octaves_mapped : bf_collect_octaves)(device, sample)) completed = bank;
        bank->skip = device->skip;
        bank->filled = device->filled;
        bank->saturated = device->saturated;
    }
    device->skip = 0;
    device->filled = 1; /* neither after a gap nor complete */
    if (!completed) return 0;
    device->samples = (int16_t *)(completed + 1);
    device->filled = completed->filled;
    device->saturated = completed->saturated;
    return 1;
}

int bf_collect_overlapping(bf_device *device, const int32_t *sample) { return collect_in_banks(device, sample, 0); }

int bf_collect_overlapping_mapped(bf_device *device, const int32_t *sample) {
    return collect_in_banks(device, sample, 1);
}

/* Emits the octaves, and leaves the pass with the means as its samples. */
void bf_measure_octaves(bf_pass *pass, const bf_block *block) {
    unsigned levels = ((const bf_octaves *)block)->levels;
    const int32_t *word = (const int32_t *)(const void *)pass->samples;
    for (size_t channel = 0; channel < pass->channels; channel++, word += BF_LEVEL_WORDS * levels + 1) {
        const int32_t *level = word;
        for (unsigned kept = bf_kept(pass, levels); kept; kept >>= 1, level += BF_LEVEL_WORDS) {
            if (!(kept & 1)) continue;
            bf_emit(pass, bf_log2(level[BF_DISTANCES] ? level[BF_DISTANCES] : (int32_t)(pass->window << levels)));
        }
    }
    pass->samples = (const int16_t *)word;
}
