/* Keeps the windows that a gateway has asked for, and uploads them.
 *
 * It converts and stores the samples itself, since a model with a filter bank stores no window.
 */
#include "bf_jobs.h"
#include "bf_sensor.h"

#define BF_OF_SAMPLES 1 /* in an upload's first byte */
#define BF_CLOCK_BYTES 4
#define BF_HEADER_BYTES BF_SAMPLE_BYTES(0, 0, 0)
#define BF_MAX_PAIRS 0xFFFFu /* of bytes in an upload */

enum { BF_RANGE_START, BF_RANGE_STOP };

static uint32_t window_bytes(const bf_model *model) {
    return (uint32_t)(BF_SAMPLE_BYTES(1, model->window, model->channels) - BF_HEADER_BYTES);
}

/* Moves to the first range that has something left to send. */
static void advance(bf_updater *updater) {
    bf_sampler *sampler = updater->board->sampler;
    for (updater->sampling = BF_SENDING; sampler->range < sampler->n_ranges; sampler->range++) {
        uint16_t *range = sampler->ranges[sampler->range];
        if (range[BF_RANGE_STOP] > sampler->length / 2) range[BF_RANGE_STOP] = (uint16_t)(sampler->length / 2);
        if (range[BF_RANGE_START] < range[BF_RANGE_STOP]) return;
    }
    updater->sampling = BF_SAMPLES_SENT;
    bf_report_soon(updater);
}

static void send_ranges(bf_updater *updater, const void *ranges, size_t bytes) {
    bf_sampler *sampler = updater->board->sampler;
    bf_copy(sampler->ranges, ranges, bytes);
    sampler->range = 0;
    sampler->n_ranges = (uint8_t)(bytes / sizeof *sampler->ranges);
    advance(updater);
}

size_t bf_samples_peek(bf_updater *updater, uint8_t *frame, size_t limit, uint32_t now_ms) {
    if (updater->sampling != BF_SENDING || updater->changed || limit < BF_MIN_PAYLOAD_BYTES) return 0;
    const bf_sampler *sampler = updater->board->sampler;
    const uint16_t *range = sampler->ranges[sampler->range];
    uint32_t at = (uint32_t)2 * range[BF_RANGE_START], stop = (uint32_t)2 * range[BF_RANGE_STOP];
    size_t count = bf_start_fragment(frame, limit, sampler->tag, at, stop - at, stop == sampler->length);
    frame[0] |= BF_OF_SAMPLES;
    bf_copy(sampler->buffer, &now_ms, BF_CLOCK_BYTES);
    bf_copy(frame + BF_UPLOAD_HEADER_BYTES, sampler->buffer + at, count);
    return updater->peeked = BF_UPLOAD_HEADER_BYTES + count;
}

void bf_samples_sent(bf_updater *updater) {
    bf_sampler *sampler = updater->board->sampler;
    if (!updater->peeked) return;
    uint16_t *start = &sampler->ranges[sampler->range][BF_RANGE_START];
    *start = (uint16_t)(*start + (updater->peeked - BF_UPLOAD_HEADER_BYTES) / 2);
    updater->peeked = 0;
    advance(updater);
}

static unsigned start(bf_updater *updater, unsigned windows) {
    const bf_model *model = updater->device->model;
    bf_sampler *sampler = updater->board->sampler;
    uint32_t length = BF_HEADER_BYTES + windows * window_bytes(model);
    while (windows && (length > updater->board->limits.sample_bytes || length / 2 > BF_MAX_PAIRS)) {
        length -= window_bytes(model);
        windows--;
    }
    if (!windows) return BF_REFUSED_RAM;
    uint16_t shape[] = {model->ids[BF_BITS], (uint16_t)model->window, (uint16_t)model->channels};
    bf_copy(sampler->buffer + BF_CLOCK_BYTES, &model->rate, sizeof model->rate);
    bf_copy(sampler->buffer + BF_HEADER_BYTES - sizeof shape, shape, sizeof shape);
    sampler->length = length;
    sampler->window_at = BF_HEADER_BYTES;
    sampler->at = 0;
    sampler->tag = updater->state.generation;
    updater->sampling = BF_MEASURING;
    return BF_ACCEPTED;
}

unsigned bf_take_samples(bf_updater *updater, unsigned command, const uint8_t *body, size_t length) {
    const bf_sampler *sampler = updater->board->sampler;
    if (command != BF_RESEND) return length == 1 && *body ? start(updater, *body) : (unsigned)BF_REFUSED_MALFORMED;
    if (length % sizeof *sampler->ranges || length > sizeof sampler->ranges) return BF_REFUSED_MALFORMED;
    if (!length) updater->sampling = BF_NOT_SAMPLING;
    else if (updater->sampling < BF_SENDING) return BF_REFUSED_OUT_OF_TURN;
    else send_ranges(updater, body, length);
    return BF_ACCEPTED;
}

/* Returns 1 if the sample completes the window. */
static int store(const bf_updater *updater, const int32_t *sample) {
    const bf_model *model = updater->device->model;
    bf_sampler *sampler = updater->board->sampler;
    bf_device converter; /* the device's own mark of saturation is for its own windows */
    const bf_sensor *sensor = model->sensors;
    converter.model = model;
    converter.filled = 1;
    converter.saturated = sampler->saturated;
    for (unsigned channel = 0; channel < model->channels; channel++, sensor = sensor->next, sampler->at += 2) {
        int32_t count = updater->board->firmware->map ? BF_MAPPED_COUNT(sample, sensor) : sample[channel];
        count = bf_model_count(&converter, sensor, count);
        bf_copy(sampler->buffer + sampler->at, &count, 2);
    }
    sampler->saturated = (uint8_t)converter.saturated;
    return sampler->at == sampler->window_at + window_bytes(model);
}

void bf_samples_push(bf_updater *updater, const int32_t *sample, int completed, uint32_t now_ms) {
    static const uint16_t everything[] = {0, BF_MAX_PAIRS};
    bf_sampler *sampler = updater->board->sampler;
    if (updater->sampling != BF_MEASURING || updater->changed) return;
    if (sample && sampler->at) {
        if (!store(updater, sample)) return;
        uint32_t stamp = (now_ms & ~(uint32_t)1) | sampler->saturated;
        bf_copy(sampler->buffer + sampler->window_at, &stamp, BF_CLOCK_BYTES);
        sampler->window_at = sampler->at;
        if (sampler->at == sampler->length) send_ranges(updater, everything, sizeof everything);
    }
    /* A window starts after a gap, or after one of the device's. Unless those overlap, it is then the device's next. */
    sampler->at = !sample || completed ? sampler->window_at + BF_CLOCK_BYTES : 0;
    sampler->saturated = 0;
}
