/* Queues encoded windows and packs them into frames. docs/frames.md specifies the format. */
#include "bf_internal.h"

#define BF_VERSION_1 0x80
#define BF_EXTENDED 7
#define BF_RAW 4
#define BF_MAX_WINDOWS 255
#define BF_MAX_BODY_BYTES ((uint32_t)BF_POW2(17))

enum { BF_AGE, BF_SPACING, BF_HEARTBEAT, BF_OPTIONS };

void bf_put(bf_writer *writer, unsigned byte) {
    if (writer->length < writer->limit) writer->bytes[writer->length] = (uint8_t)byte;
    writer->length++;
}

static void put_uint(bf_writer *writer, uint32_t value) {
    for (; value > 127; value >>= 7) bf_put(writer, (unsigned)value | 128);
    bf_put(writer, (unsigned)value);
}

static void put_u16(bf_writer *writer, unsigned value) {
    bf_put(writer, value);
    bf_put(writer, value >> 8);
}

bf_status bf_start(bf_sender *sender, bf_device *device, bf_kind kind, unsigned boot, uint32_t *queue,
                   size_t queue_bytes) {
    const bf_model *model = device->model;
    for (size_t i = 0; i < sizeof *sender; i++) ((volatile uint8_t *)sender)[i] = 0; /* as in bf_open */
    if ((unsigned)kind > BF_LABEL || !model->ids[kind]) return BF_ERROR_KIND;
    sender->compact = kind == BF_COMPACT;
    sender->kind = kind >= BF_FEATURES ? kind : model->hyperplanes ? BF_BITS : BF_FEATURES;
    sender->boot = boot & 3;
    sender->last_label = -1;
    sender->device = device;
    sender->queue = queue;
    sender->body_bytes = kind == BF_LABEL ? 1 : kind == BF_FEATURES ? 2 * model->n_features : model->code_bytes;
    sender->stride = BF_QUEUE_WORDS(1, sender->body_bytes);
    sender->room = queue_bytes / 4 / sender->stride;
    return sender->room ? BF_OK : BF_ERROR_RAM;
}

static void remove_oldest(bf_sender *sender, size_t count) {
    sender->waiting -= count;
    const uint32_t *rest = sender->queue + count * sender->stride;
    for (size_t i = 0; i < sender->waiting * sender->stride; i++) sender->queue[i] = rest[i];
}

void bf_queue(bf_sender *sender, uint32_t now_ms) {
    if (!sender->room) return;
    bf_device *device = sender->device;
    int label = sender->kind == BF_LABEL || sender->heartbeat_s ? bf_classify(device) : -1;
    uint32_t since_ms = now_ms - sender->queued_ms, period_ms = now_ms - sender->offered_ms;
    sender->offered_ms = now_ms;
    /* An unchanged label is not queued, unless the next window would come too late for the heartbeat. */
    uint32_t heartbeat_ms = (uint32_t)1000 * sender->heartbeat_s;
    if (heartbeat_ms && label >= 0 && label == sender->last_label && since_ms + period_ms <= heartbeat_ms) return;
    if (sender->waiting == sender->room) {
        remove_oldest(sender, 1);
        sender->dropped++;
    }
    uint32_t *entry = sender->queue + sender->waiting++ * sender->stride;
    int follows = device->model->has_rate && device->number == sender->number + 1;
    entry[BF_TIME] = sender->queued_ms = now_ms;
    entry[BF_INTERVAL] = (follows ? 0 : 2 * (since_ms ? since_ms : 1)) | (device->saturated != 0);
    sender->number = device->number;
    sender->last_label = label;
    uint8_t *body = (uint8_t *)(entry + BF_BODY);
    if (sender->kind == BF_FEATURES) {
        bf_write_features(device, body);
    } else {
        for (size_t i = 0; i < sender->body_bytes; i++) body[i] = device->code[i];
        if (sender->kind == BF_LABEL) *body = (uint8_t)label;
    }
}

void bf_put_header(bf_batch *batch, unsigned kind) {
    const bf_sender *sender = batch->sender;
    bf_writer *writer = &batch->writer;
    const uint32_t *last = batch->first;
    uint32_t saturated = last[BF_INTERVAL], options[BF_OPTIONS];
    unsigned steps = batch->count - 1, flags = 0;
    for (unsigned i = 0; i < steps; i++) saturated |= (last += sender->stride)[BF_INTERVAL];
    options[BF_AGE] = batch->now_ms - last[BF_TIME];
    options[BF_SPACING] =
        steps && last[BF_INTERVAL] > 1 ? (last[BF_TIME] - batch->first[BF_TIME] + steps / 2) / steps : 0;
    options[BF_HEARTBEAT] = sender->heartbeat_s;
    for (unsigned i = 0; i < BF_OPTIONS; i++) flags |= options[i] ? 8u << i : 0;
    writer->length = 0;
    bf_put(writer, BF_VERSION_1 | (flags ? BF_EXTENDED : kind) << 3 | (unsigned)(saturated & 1) << 2 | sender->boot);
    put_u16(writer, sender->device->model->ids[kind]);
    put_u16(writer, sender->seq);
    if (flags) bf_put(writer, flags | kind);
    for (unsigned i = 0; i < BF_OPTIONS; i++) {
        if (options[i]) put_uint(writer, options[i]);
    }
}

/* Counts the windows from `first` that are evenly spaced: either each is one hop after the last, or each interval is
 * within 1/32 of the first interval. */
static unsigned count_evenly_spaced(const bf_sender *sender, const uint32_t *first, size_t waiting) {
    unsigned count = 1;
    for (; count < waiting && count < BF_MAX_WINDOWS && !sender->heartbeat_s; count++) {
        uint32_t first_interval = first[sender->stride + BF_INTERVAL] >> 1;
        uint32_t interval = first[count * sender->stride + BF_INTERVAL] >> 1;
        if (interval - first_interval + first_interval / 32 > first_interval / 32 * 2) break;
    }
    return count;
}

static int put_uncompressed(bf_batch *batch) {
    const bf_sender *sender = batch->sender;
    bf_writer *writer = &batch->writer;
    for (; batch->count; batch->count--) {
        bf_put_header(batch, sender->kind);
        if (writer->length + batch->count * sender->body_bytes > writer->limit) continue;
        for (unsigned window = 0; window < batch->count; window++) {
            const uint8_t *body = (const uint8_t *)(batch->first + window * sender->stride + BF_BODY);
            for (size_t i = 0; i < sender->body_bytes; i++) bf_put(writer, body[i]);
        }
        return 1;
    }
    return 0;
}

static size_t cap_to_max_body(size_t limit) {
#if SIZE_MAX > 0xFFFF
    if (limit > BF_MAX_BODY_BYTES) return BF_MAX_BODY_BYTES;
#endif
    return limit;
}

size_t bf_frame(bf_sender *sender, uint8_t *frame, size_t limit, uint32_t now_ms) {
    bf_batch batch = {{frame, 0, cap_to_max_body(limit)}, sender, sender->queue, 0, now_ms};
    /* A window that no longer fits together with its age would block the queue for ever, so it is dropped as soon as a
     * later one fits. */
    for (size_t skipped = 0; skipped < sender->waiting; skipped++, batch.first += sender->stride) {
        batch.count = count_evenly_spaced(sender, batch.first, sender->waiting - skipped);
        if ((sender->compact && sender->device->model->codebook->run(&batch)) || put_uncompressed(&batch)) {
            remove_oldest(sender, skipped + batch.count);
            sender->dropped += (uint32_t)skipped;
            sender->seq++;
            return batch.writer.length;
        }
    }
    return 0;
}

/* The bits of the IEEE 754 single-precision float that is nearest to thousandths / 1,000. */
static uint32_t float_bits(uint32_t thousandths) {
    uint64_t scaled = thousandths;
    uint32_t exponent = 127 + 23;
    if (!thousandths) return 0;
    for (; scaled < (uint64_t)1000 << 23; scaled *= 2) exponent--;
    return ((exponent - 1) << 23) + ((uint32_t)(scaled >> 3) + 62) / 125;
}

size_t bf_raw_frame(uint8_t *frame, size_t limit, unsigned boot, uint16_t seq, uint32_t rate_millihertz,
                    unsigned channels, const int16_t *samples, size_t n_samples) {
    bf_writer writer = {frame, 0, cap_to_max_body(limit)};
    uint32_t rate = float_bits(rate_millihertz);
    bf_put(&writer, BF_VERSION_1 | BF_RAW << 3 | (boot & 3));
    put_u16(&writer, 0);
    put_u16(&writer, seq);
    put_uint(&writer, channels);
    put_u16(&writer, (uint16_t)rate);
    put_u16(&writer, (uint16_t)(rate >> 16));
    for (size_t i = 0; i < n_samples * channels; i++) put_u16(&writer, (uint16_t)samples[i]);
    return n_samples && channels && writer.length <= writer.limit ? writer.length : 0;
}
