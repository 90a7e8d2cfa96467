/* Joins a device, a sender and an updater: it times the windows, takes turns on the link, and changes over. */
#include "bf_node.h"

#include "bf_jobs.h"

#define BF_DAY_S ((uint32_t)86400)
#define BF_MAX_INTERVAL_S ((uint32_t)2000000) /* times are compared in 31 bits of milliseconds */
#define BF_MAX_SLOT_BYTES ((uint32_t)BF_UNIT_BYTES * 0xFFFF)

#if defined(__AVR__) || (defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
#define BF_CAN_UPDATE 0
#else
#define BF_CAN_UPDATE 1
#endif

enum { BF_PEEKED_NOTHING, BF_PEEKED_WINDOWS, BF_PEEKED_UPDATER, BF_PEEKED_SAMPLES };

/* The node reaches these through a pointer, so that the linker can drop them. */
static const struct bf_sampling {
    void (*push)(bf_updater *, const int32_t *, int, uint32_t);
    size_t (*peek)(bf_updater *, uint8_t *, size_t, uint32_t);
    void (*sent)(bf_updater *);
} sampling = {bf_samples_push, bf_samples_peek, bf_samples_sent};

static const bf_limits default_limits = {
    0, 0, 0, 0, 0, 1000 * BF_DAY_S, 2 * BF_DAY_S, BF_DAY_S / 4, 30, 65535, 51, 242, 255, 0, 3, 0, ""};

void bf_node_init(bf_node *node, const bf_firmware *firmware, const bf_flash *flash, uint32_t flash_bytes, void *ram,
                  size_t ram_bytes, uint32_t *queue, size_t queue_bytes) {
    bf_board *board = &node->board;
    bf_clear(node, sizeof *node);
    bf_copy(&board->limits, &default_limits, sizeof default_limits);
    board->firmware = firmware;
    bf_copy(&board->flash, flash, sizeof *flash);
    board->ram = ram;
    board->settings.per_frame = 1;
    board->limits.ram_bytes = (uint32_t)ram_bytes;
    board->limits.queue_bytes = (uint32_t)queue_bytes;
    node->updater.battery = BF_NO_BATTERY;
    node->updater.changed = BF_NEW_MODEL; /* so that it takes and sends nothing until it has started */
    node->queue = queue;
    node->flash_bytes = flash_bytes;
}

void bf_node_allow_settings(bf_node *node) {
    node->board.take_settings = bf_take_settings;
    node->board.limits.sends = BF_ALL_KINDS;
}

static unsigned load_slot(bf_updater *updater) {
    return updater->board->verify ? bf_load_signed_slot(updater) : bf_load_slot(updater);
}

void bf_node_allow_models(bf_node *node, bf_loaded *loaded, bf_sensor *sensors) {
    bf_board *board = &node->board;
    uint32_t page_bytes = board->flash.page_bytes, slot_bytes = node->flash_bytes / 2 - page_bytes;
    board->take_models = bf_take_models;
    board->load_slot = load_slot;
    board->loaded = loaded;
    board->sensors = sensors;
    board->limits.slot_bytes = (slot_bytes < BF_MAX_SLOT_BYTES ? slot_bytes : BF_MAX_SLOT_BYTES) & (0 - page_bytes);
}

void bf_node_allow_samples(bf_node *node, bf_sampler *sampler, uint8_t *buffer, size_t buffer_bytes) {
    node->board.take_samples = bf_take_samples;
    node->board.sampler = sampler;
    node->board.limits.sample_bytes = (uint32_t)buffer_bytes;
    node->sampling = &sampling;
    sampler->buffer = buffer;
}

/* How long that many samples last. */
static uint32_t duration_ms(const bf_node *node, uint32_t samples) {
    uint32_t period_us = node->board.firmware->period_us;
    return samples * (period_us / 1000) + samples * (period_us % 1000) / 1000;
}

void bf_node_gap(bf_node *node) {
    if (node->updater.changed) return;
    bf_gap(node->updater.device);
    if (node->sampling) node->sampling->push(&node->updater, NULL, 0, 0);
}

/* Takes up the model and the settings that the updater has chosen. Windows that are still queued count as lost. */
static bf_status change_over(bf_node *node, uint32_t now_ms) {
    bf_updater *updater = &node->updater;
    bf_sender *sender = &node->sender;
    const bf_settings *settings = &updater->state.settings;
    uint32_t dropped = sender->dropped + (uint32_t)sender->queued;
    uint16_t seq = sender->seq;
    bf_status status = bf_update_open(updater, now_ms);
    if (status) return status;
    const bf_model *model = updater->device->model;
    bf_kind kind = settings->send == BF_COMPACT && !model->codebook ? BF_BITS : (bf_kind)settings->send;
    status = bf_start(sender, updater->device, kind, sender->boot, node->queue, (size_t)node->board.limits.queue_bytes);
    sender->heartbeat_s = settings->heartbeat_s;
    sender->seq = seq;
    sender->dropped = dropped;
    node->due_ms = now_ms + duration_ms(node, model->window);
    node->asleep = 0;
    bf_node_gap(node);
    return status;
}

/* The windows of the earlier model go first, under its id. No more are measured meanwhile. */
static void change_over_if_drained(bf_node *node, uint32_t now_ms) {
    if (node->updater.changed && node->sender.room && !node->sender.queued) change_over(node, now_ms);
}

static int is_interval(uint32_t seconds) { return seconds && seconds <= BF_MAX_INTERVAL_S; }

static int can_keep(const bf_limits *limits) {
    return is_interval(limits->trial_s) && is_interval(limits->report_s) && limits->retry_s &&
           limits->max_period_ms <= 1000 * BF_MAX_INTERVAL_S && limits->uplink_bytes >= BF_MIN_PAYLOAD_BYTES &&
           limits->downlink_bytes >= BF_MIN_PAYLOAD_BYTES;
}

bf_status bf_node_start(bf_node *node, const char *name, unsigned boot, uint32_t now_ms) {
    bf_board *board = &node->board;
    uint32_t page_bytes = board->flash.page_bytes, seed = 0;
    uint8_t battery = node->updater.battery;
    if (!BF_CAN_UPDATE || page_bytes < 64 || page_bytes & (page_bytes - 1)) return BF_ERROR_FLASH;
    if (node->flash_bytes / (board->take_models ? 4 : 2) < page_bytes) return BF_ERROR_FLASH;
    if (!board->settings.per_frame || board->settings.send > BF_LABEL) return BF_ERROR_KIND;
    if (!can_keep(&board->limits)) return BF_ERROR_LIMIT;
    if (board->verify) board->limits.traits |= BF_NEEDS_SIGNATURE;
    while (*name) seed = bf_crc(seed, (uint8_t)*name++);
    bf_update_start(&node->updater, board, (uint16_t)seed);
    bf_check_settings(&node->updater);
    node->updater.battery = battery;
    node->sender.boot = (uint8_t)boot;
    bf_status status = change_over(node, now_ms);
    return status && bf_ram_bytes(board->firmware->model) > board->limits.ram_bytes ? BF_ERROR_RAM : status;
}

uint32_t bf_node_sleep_ms(const bf_node *node, uint32_t now_ms) {
    if (!node->asleep || node->updater.changed) return 0;
    uint32_t wake_ms = node->due_ms - duration_ms(node, node->updater.device->model->window);
    return BF_HAS_COME(wake_ms, now_ms) ? 0 : wake_ms - now_ms;
}

/* Whether the window that has just ended is one of the period's. If so, this sets when the next is due. */
static int keeps_window(bf_node *node, uint32_t now_ms) {
    const bf_settings *settings = &node->updater.state.settings;
    const bf_model *model = node->updater.device->model;
    uint32_t spacing_ms = settings->period_ms / settings->per_frame, hop_ms = duration_ms(node, model->hop);
    node->asleep = spacing_ms > duration_ms(node, model->window);
    /* Windows that must overlap are collected without a pause, and the one nearest to each due time is kept. */
    if (!node->asleep && spacing_ms > hop_ms && !BF_HAS_COME(node->due_ms, now_ms + hop_ms / 2)) return 0;
    node->due_ms += spacing_ms;
    if (BF_HAS_COME(node->due_ms, now_ms)) node->due_ms = now_ms + spacing_ms;
    return 1;
}

int bf_node_push(bf_node *node, const int32_t *sample, uint32_t now_ms) {
    bf_updater *updater = &node->updater;
    if (updater->changed) return 0;
    if (node->asleep) {
        if (bf_node_sleep_ms(node, now_ms)) return 0;
        node->asleep = 0;
        bf_node_gap(node);
    }
    int completed = bf_push(updater->device, sample);
    if (node->sampling) node->sampling->push(updater, sample, completed, now_ms);
    if (!completed || !keeps_window(node, now_ms)) return 0;
    bf_encode(updater->device);
    bf_queue(&node->sender, now_ms);
    return 1;
}

static size_t peek_windows(bf_node *node, uint8_t *frame, size_t limit, uint32_t now_ms) {
    size_t enough = node->updater.changed ? 1 : node->updater.state.settings.per_frame;
    node->peeked = BF_PEEKED_WINDOWS;
    return node->sender.waiting >= enough ? bf_peek(&node->sender, frame, limit, now_ms) : 0;
}

static size_t peek_others(bf_node *node, uint8_t *frame, size_t limit, uint32_t now_ms) {
    size_t length = bf_update_peek(&node->updater, frame, limit, now_ms);
    node->peeked = length || !node->sampling ? BF_PEEKED_UPDATER : BF_PEEKED_SAMPLES;
    return node->peeked == BF_PEEKED_UPDATER ? length : node->sampling->peek(&node->updater, frame, limit, now_ms);
}

size_t bf_node_peek(bf_node *node, uint8_t *frame, size_t limit, uint32_t now_ms) {
    size_t length = peek_others(node, frame, limit, now_ms);
    if (length && node->windows_went_last) return length; /* windows and the rest take turns, so that neither starves */
    if ((length = peek_windows(node, frame, limit, now_ms)) != 0) return length;
    if (node->updater.changed && node->sender.room) change_over(node, now_ms); /* no queued window can be sent */
    return peek_others(node, frame, limit, now_ms);
}

void bf_node_sent(bf_node *node, uint32_t now_ms) {
    if (node->peeked == BF_PEEKED_SAMPLES) node->sampling->sent(&node->updater);
    if (node->peeked == BF_PEEKED_UPDATER) bf_update_sent(&node->updater, now_ms);
    if (node->peeked == BF_PEEKED_WINDOWS) {
        bf_sent(&node->sender);
        if (node->sender.seq % BF_REPORT_FRAMES == 0) bf_update_report(&node->updater);
    }
    node->windows_went_last = node->peeked == BF_PEEKED_WINDOWS;
    node->peeked = BF_PEEKED_NOTHING;
    change_over_if_drained(node, now_ms);
}

void bf_node_receive(bf_node *node, const uint8_t *downlink, size_t length, uint32_t now_ms) {
    bf_update_receive(&node->updater, downlink, length);
    change_over_if_drained(node, now_ms);
}
