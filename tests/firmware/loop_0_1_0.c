/* The loop that the manual of release 0.1.0 gave. Users copied it, so it never changes. */
#include "watch_model.h"

static bf_word ram[BF_WORDS(WATCH_RAM_BYTES)];
static uint32_t queue[BF_QUEUE_WORDS(8, WATCH_CODE_BYTES)];
static bf_device *device;
static bf_sender sender;

void radio_send(const uint8_t *frame, size_t length);

int start(unsigned boots) {
    return bf_open(&device, &watch_model, ram, sizeof ram) == BF_OK && watch_selftest(device) == 0 &&
           bf_start(&sender, device, BF_BITS, boots, queue, sizeof queue) == BF_OK;
}

void on_sample(const int32_t counts[WATCH_CHANNELS], uint32_t now_ms) {
    uint8_t frame[51];
    if (!bf_push(device, counts)) return;
    bf_encode(device); /* bf_classify(device) now gives the label */
    bf_queue(&sender, now_ms);
    size_t length = sender.waiting >= 5 ? bf_frame(&sender, frame, sizeof frame, now_ms) : 0;
    if (length) radio_send(frame, length);
}
