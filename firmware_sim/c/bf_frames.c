/* Queues encoded windows and packs them into frames. docs/frames.md specifies the format. */
#include "bf_internal.h"

#define BF_VERSION_1 0x80
#define BF_EXTENDED 7
#define BF_RAW 4
#define BF_MAX_WINDOWS 255
#define BF_MAX_BODY_BYTES ((uint32_t)BF_POW2(17))
#define BF_MAX_STEP_BACK_MS 86400000u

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
    bf_clear(sender, sizeof *sender);
    if ((unsigned)kind > BF_LABEL || !model->ids[kind]) return BF_ERROR_KIND;
    sender->compact = kind == BF_COMPACT;
    sender->kind = (uint8_t)(kind >= BF_FEATURES ? kind : model->hyperplanes ? BF_BITS : BF_FEATURES);
    sender->boot = boot & 3;
    sender->last_label = -1;
    sender->device = device;
    sender->queue = queue;
    sender->body_bytes = BF_BODY_BYTES(model, kind);
    sender->stride = BF_QUEUE_WORDS(1, sender->body_bytes);
    sender->room = queue_bytes / 4 / sender->stride;
    return sender->room ? BF_OK : BF_ERROR_RAM;
}

void bf_resume(bf_sender *sender, bf_device *device) {
    sender->device = device;
    sender->number = 0; /* the device numbers its windows afresh, from 2 */
}

/* The time since the last window was offered. The clock may wrap, so a reading that is earlier than that window's looks
 * almost 50 days later. It counts as no time at all. */
static uint32_t elapsed_ms(const bf_sender *sender, uint32_t now_ms) {
    return sender->offered_ms - now_ms <= BF_MAX_STEP_BACK_MS ? 0 : now_ms - sender->offered_ms;
}

/* A device that sends on change has nothing to gain by waiting, so one window makes its queue read as full. */
static void set_queued(bf_sender *sender, size_t queued) {
    sender->queued = queued;
    sender->waiting = queued && sender->heartbeat_s ? sender->room : queued;
}

static void remove_oldest(bf_sender *sender, size_t count) {
    set_queued(sender, sender->queued - count);
    const uint32_t *rest = sender->queue + count * sender->stride;
    for (size_t i = 0; i < sender->queued * sender->stride; i++) sender->queue[i] = rest[i];
}

static void append(bf_sender *sender, int follows, uint32_t since_ms) {
    const bf_device *device = sender->device;
    if (sender->queued == sender->room) {
        remove_oldest(sender, 1);
        sender->dropped++;
        if (sender->peeked) sender->peeked--;
    }
    uint32_t *entry = sender->queue + sender->queued * sender->stride;
    set_queued(sender, sender->queued + 1);
    entry[BF_TIME] = sender->queued_ms = sender->clock_ms;
    entry[BF_INTERVAL] = (follows ? 0 : 2 * (since_ms ? since_ms : 1)) | (device->encoded & 1);
    uint8_t *body = (uint8_t *)(entry + BF_BODY);
    if (sender->kind == BF_FEATURES) {
        bf_write_features(device, body);
    } else {
        for (size_t i = 0; i < sender->body_bytes; i++) body[i] = device->code[i];
        if (sender->kind == BF_LABEL) *body = (uint8_t)sender->last_label;
    }
}

bf_status bf_queue(bf_sender *sender, uint32_t now_ms) {
    if (!sender->room) return BF_ERROR_RAM;
    bf_device *device = sender->device;
    uint32_t number = device->encoded / 2, previous = sender->number;
    if (!number || number == previous) {
        sender->dropped++;
        return BF_ERROR_WINDOW;
    }
    uint32_t period_ms = elapsed_ms(sender, now_ms), heartbeat_ms = (uint32_t)1000 * sender->heartbeat_s;
    uint32_t since_ms = (sender->clock_ms += period_ms) - sender->queued_ms;
    sender->offered_ms = now_ms;
    sender->number = number;
    int label = sender->kind == BF_LABEL || heartbeat_ms ? bf_classify(device) : -1;
    const bf_check *check = device->model->check;
    unsigned fault = check && label >= 0 ? check->fault(device, label) : 0;
    if (fault) label = (int)(device->model->n_classes - 1 + fault);
    /* An unchanged label is not queued, unless the next window would come too late for the heartbeat. */
    if (!heartbeat_ms || label < 0 || label != sender->last_label || since_ms + period_ms > heartbeat_ms) {
        sender->last_label = label;
        append(sender, device->model->rate && number == previous + 1 && since_ms == period_ms, since_ms);
    }
    return BF_OK;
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
static unsigned count_evenly_spaced(const bf_sender *sender, const uint32_t *first, size_t queued) {
    unsigned count = 1;
    for (; count < queued && count < BF_MAX_WINDOWS && !sender->heartbeat_s; count++) {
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

size_t bf_peek(bf_sender *sender, uint8_t *frame, size_t limit, uint32_t now_ms) {
    uint32_t clock_ms = sender->clock_ms + elapsed_ms(sender, now_ms);
    bf_batch batch = {{frame, 0, cap_to_max_body(limit)}, sender, sender->queue, 0, clock_ms};
    sender->framed = 0;
    sender->status = BF_OK;
    /* A window that no longer fits together with its age would block the queue for ever, so it is dropped as soon as a
     * later one is sent. */
    for (size_t skipped = 0; skipped < sender->queued; skipped++, batch.first += sender->stride) {
        batch.count = count_evenly_spaced(sender, batch.first, sender->queued - skipped);
        if ((sender->compact && sender->device->model->codebook->run(&batch)) || put_uncompressed(&batch)) {
            sender->framed = (uint8_t)batch.count;
            sender->peeked = skipped + batch.count;
            return batch.writer.length;
        }
    }
    if (sender->queued) sender->status = BF_ERROR_LIMIT;
    return 0;
}

void bf_sent(bf_sender *sender) {
    if (!sender->framed) return;
    remove_oldest(sender, sender->peeked);
    /* This adds the skipped windows, and takes back any of the frame's own that a full queue has dropped since. */
    sender->dropped += (uint32_t)sender->peeked - sender->framed;
    sender->framed = 0;
    sender->seq++;
}

size_t bf_frame(bf_sender *sender, uint8_t *frame, size_t limit, uint32_t now_ms) {
    size_t length = bf_peek(sender, frame, limit, now_ms);
    bf_sent(sender);
    return length;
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
