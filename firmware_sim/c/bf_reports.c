/* Decides which of the description, a report and samples is due, and writes the first two. */
#include "bf_jobs.h"

#define BF_REPORT 0xA8
#define BF_UPLOAD 0xB0
#define BF_LAST_FRAGMENT 2
#define BF_REPORT_HEADER_BYTES 3
#define BF_PART_BYTES 8

void bf_report_soon(bf_updater *updater) {
    updater->part = 0;
    updater->wait_s = updater->board->limits.retry_s;
}

static uint32_t description_bytes(const bf_updater *updater) {
    return updater->board->firmware->description_bytes + (uint32_t)sizeof(bf_limits);
}

size_t bf_start_fragment(uint8_t *frame, size_t limit, unsigned tag, uint32_t at, uint32_t stop, uint32_t length) {
    size_t count = (limit - BF_UPLOAD_HEADER_BYTES) & ~(size_t)1;
    uint32_t fields = (uint16_t)tag | at << 15;
    if (count > stop - at) count = (size_t)(stop - at);
    frame[0] = at + count == length ? BF_UPLOAD | BF_LAST_FRAGMENT : BF_UPLOAD;
    bf_copy(frame + 1, &fields, sizeof fields);
    return count;
}

static size_t put_description(const bf_updater *updater, uint8_t *frame, size_t limit) {
    const bf_board *board = updater->board;
    uint32_t at = updater->described, length = description_bytes(updater), exported = length - sizeof(bf_limits);
    size_t count = bf_start_fragment(frame, limit, (unsigned)updater->state.description_crc, at, length, length);
    for (uint8_t *byte = frame + BF_UPLOAD_HEADER_BYTES, *end = byte + count; byte != end; at++) {
        *byte++ = at < exported ? board->firmware->description[at] : ((const uint8_t *)&board->limits)[at - exported];
    }
    return BF_UPLOAD_HEADER_BYTES + count;
}

static size_t put_report(bf_updater *updater, uint8_t *frame, size_t limit) {
    bf_state report;
    size_t parts = (limit - BF_REPORT_HEADER_BYTES) / BF_PART_BYTES;
    if (parts >= BF_REPORT_PARTS) updater->part = 0;
    size_t first = updater->part;
    if (parts > BF_REPORT_PARTS - first) parts = BF_REPORT_PARTS - first;
    bf_copy(&report, &updater->state, sizeof report);
    if (report.phase == BF_RECEIVING) {
        const uint8_t *slot = updater->board->flash->bytes + bf_slot_offset(updater, 0);
        report.spare_crc = bf_flash_crc(report.length, slot, slot + (size_t)BF_UNIT_BYTES * report.units);
    }
    report.phase = (uint8_t)(report.phase | updater->sampling << 2 | report.refusal << 4);
    report.refusal = updater->battery; /* which takes that byte's place in a report */
    frame[0] = (uint8_t)(BF_REPORT | first);
    bf_copy(frame + 1, &report.generation, sizeof report.generation);
    bf_copy(frame + BF_REPORT_HEADER_BYTES, (uint8_t *)&report + BF_PART_BYTES * first, BF_PART_BYTES * parts);
    return BF_REPORT_HEADER_BYTES + BF_PART_BYTES * parts;
}

size_t bf_update_peek(bf_updater *updater, uint8_t *frame, size_t limit, uint32_t now_ms) {
    size_t length = 0;
    if (!updater->changed && updater->state.phase == BF_TRIAL && BF_HAS_COME(updater->trial_end_ms, now_ms)) {
        bf_give_up_trial(updater, BF_REFUSED_UNCONFIRMED);
    }
    if (!updater->changed && limit >= BF_MIN_PAYLOAD_BYTES) {
        if (updater->part == BF_REPORT_PARTS && BF_HAS_COME(updater->due_ms, now_ms)) updater->part = 0;
        if (updater->described < description_bytes(updater)) length = put_description(updater, frame, limit);
        else if (updater->part < BF_REPORT_PARTS) length = put_report(updater, frame, limit);
        else if (updater->sampling == BF_SENDING) length = updater->board->sampler->peek(updater, frame, limit, now_ms);
    }
    return updater->peeked = length;
}

void bf_update_sent(bf_updater *updater, uint32_t now_ms) {
    size_t length = updater->peeked;
    updater->peeked = 0;
    if (!length) return;
    if (updater->described < description_bytes(updater)) {
        updater->described += (uint32_t)length - BF_UPLOAD_HEADER_BYTES;
    } else if (updater->part == BF_REPORT_PARTS) {
        updater->board->sampler->sent(updater, length - BF_UPLOAD_HEADER_BYTES);
    } else if ((updater->part = (uint8_t)(updater->part + length / BF_PART_BYTES)) == BF_REPORT_PARTS) {
        uint32_t longer_s = updater->wait_s << (updater->state.phase | updater->sampling ? 1 : 2);
        uint32_t report_s = updater->board->limits.report_s;
        updater->due_ms = now_ms + 1000 * updater->wait_s;
        updater->wait_s = longer_s < report_s ? longer_s : report_s;
    }
}

void bf_update_windows_sent(bf_updater *updater, const bf_sender *sender) {
    if (!(sender->seq % BF_REPORT_FRAMES) && updater->part == BF_REPORT_PARTS) updater->part = 0;
}
