/* Writes the description and the reports, when they are due. */
#include "bf_jobs.h"

#define BF_REPORT 0xA8
#define BF_REPORT_HEADER_BYTES 3
#define BF_PART_BYTES 8

void bf_report_soon(bf_updater *updater) {
    updater->part = 0;
    updater->wait_s = updater->board->limits.retry_s;
}

void bf_update_report(bf_updater *updater) {
    if (updater->part == BF_REPORT_PARTS) updater->part = 0;
}

static size_t put_description(const bf_updater *updater, uint8_t *frame, size_t limit) {
    const bf_board *board = updater->board;
    uint32_t at = updater->description_bytes - updater->undescribed;
    unsigned tag = (unsigned)updater->state.description_crc;
    size_t count = bf_start_fragment(frame, limit, tag, at, updater->undescribed, 1);
    for (size_t i = 0; i < count; i++, at++) {
        int32_t in_limits = (int32_t)(at - board->firmware->description_bytes);
        frame[BF_UPLOAD_HEADER_BYTES + i] =
            in_limits < 0 ? board->firmware->description[at] : ((const uint8_t *)&board->limits)[in_limits];
    }
    return BF_UPLOAD_HEADER_BYTES + count;
}

static size_t put_report(bf_updater *updater, uint8_t *frame, size_t limit) {
    const bf_state *state = &updater->state;
    size_t count = BF_PART_BYTES;
    bf_state report;
    bf_copy(&report, state, sizeof report);
    if (state->phase == BF_RECEIVING) {
        const uint8_t *slot = updater->board->flash.bytes + BF_SLOT_OFFSET(updater->board, state->spare);
        report.spare_crc = bf_flash_crc(state->length, slot, slot + (size_t)BF_UNIT_BYTES * state->units);
    }
    report.phase = (uint8_t)(state->phase | updater->sampling << 2 | state->refusal << 4);
    report.refusal = updater->battery; /* which takes that byte's place in a report */
    if (limit >= BF_REPORT_HEADER_BYTES + BF_REPORT_PARTS * BF_PART_BYTES) {
        updater->part = 0;
        count *= BF_REPORT_PARTS;
    }
    unsigned first = updater->part, generation = state->generation;
    frame[0] = (uint8_t)(BF_REPORT + first);
    frame[1] = (uint8_t)generation;
    frame[2] = (uint8_t)(generation >> 8);
    bf_copy(frame + BF_REPORT_HEADER_BYTES, (uint8_t *)&report + BF_PART_BYTES * first, count);
    return BF_REPORT_HEADER_BYTES + count;
}

size_t bf_update_peek(bf_updater *updater, uint8_t *frame, size_t limit, uint32_t now_ms) {
    size_t length = 0;
    if (updater->changed) return 0;
    if (updater->state.phase == BF_TRIAL && BF_HAS_COME(updater->trial_end_ms, now_ms)) {
        bf_give_up_trial(updater, BF_REFUSED_UNCONFIRMED);
    } else if (limit >= BF_MIN_PAYLOAD_BYTES) {
        if (BF_HAS_COME(updater->due_ms, now_ms)) bf_update_report(updater);
        if (updater->undescribed) length = put_description(updater, frame, limit);
        else if (updater->part < BF_REPORT_PARTS) length = put_report(updater, frame, limit);
    }
    return updater->peeked = length;
}

void bf_update_sent(bf_updater *updater, uint32_t now_ms) {
    size_t length = updater->peeked;
    updater->peeked = 0;
    if (!length) return;
    if (updater->undescribed) {
        updater->undescribed -= (uint32_t)length - BF_UPLOAD_HEADER_BYTES;
    } else if ((updater->part = (uint8_t)(updater->part + length / BF_PART_BYTES)) == BF_REPORT_PARTS) {
        uint32_t longer_s = updater->wait_s << (updater->state.phase | updater->sampling ? 1 : 2);
        uint32_t report_s = updater->board->limits.report_s;
        updater->due_ms = now_ms + 1000 * updater->wait_s;
        updater->wait_s = longer_s < report_s ? longer_s : report_s;
    }
}
