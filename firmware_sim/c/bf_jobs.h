/* Declarations that the updater's files share. docs/downlinks.md gives the numbers. */
#ifndef BF_JOBS_H
#define BF_JOBS_H

#include "bf_internal.h"
#include "bf_updater.h"

#ifdef __cplusplus
extern "C" {
#endif

BF_ASSERT(the_structs_have_no_padding, sizeof(bf_state) == 48 && sizeof(bf_limits) == 56);

enum { BF_DESCRIBE, BF_START, BF_FRAGMENT, BF_CONFIRM, BF_CANCEL, BF_REVERT, BF_SET, BF_TAKE_SAMPLES, BF_RESEND };

enum {
    BF_ACCEPTED,
    BF_REFUSED_UNSUPPORTED,
    BF_REFUSED_MALFORMED,
    BF_REFUSED_OUT_OF_TURN,
    BF_REFUSED_SLOT,
    BF_REFUSED_FLASH,
    BF_REFUSED_IMAGE,
    BF_REFUSED_VERSION,
    BF_REFUSED_CHANNELS,
    BF_REFUSED_RATE,
    BF_REFUSED_RAM,
    BF_REFUSED_SETTINGS,
    BF_REFUSED_SIGNATURE,
    BF_REFUSED_BOUNDS,
    BF_REFUSED_UNCONFIRMED,
    BF_REFUSED_REBOOTS
};

enum { BF_FIRST_SLOT, BF_SECOND_SLOT, BF_LINKED }; /* where a model is */
enum { BF_NOT_SAMPLING, BF_MEASURING, BF_SENDING, BF_SAMPLES_SENT };
enum { BF_NEW_SETTINGS = 1, BF_NEW_MODEL }; /* the values of `changed` */

#define BF_UNIT_BYTES 8
#define BF_REPORT_PARTS 3
#define BF_UPLOAD 0xB0
#define BF_LAST_FRAGMENT 2
#define BF_UPLOAD_HEADER_BYTES 5
#define BF_MIN_PAYLOAD_BYTES 11
#define BF_FRAME_HEADER_BYTES 5

/* Whether a time has come, on a clock that wraps. */
#define BF_HAS_COME(time_ms, now_ms) ((int32_t)((now_ms) - (time_ms)) >= 0)

/* ---- The journal ---- */

/* Makes the latest sound record the state. With none, the state stays as it is. */
void bf_recall(bf_updater *updater);
/* Raises the generation, and records the state. If the flash fails, that becomes the refusal, and this returns 0. */
int bf_save(bf_updater *updater);
/* Writes whole units, and erases each page as it enters it. Returns 0 if the flash fails. */
int bf_write(const bf_board *board, uint32_t offset, const uint8_t *bytes, size_t length);

/* ---- Models ---- */

#define BF_SLOT_OFFSET(board, slot) (2 * (board)->flash.page_bytes + (slot) * (board)->limits.slot_bytes)

/* Exchanges the current model and the spare. */
void bf_swap(bf_updater *updater, unsigned phase);
/* Gives up the current model for the spare. With no spare, it starts afresh from the firmware's own. */
void bf_roll_back(bf_updater *updater);
void bf_give_up_trial(bf_updater *updater, unsigned refusal);
/* Whether a frame of this model can be made, queued and sent with these settings. */
int bf_frames_fit(const bf_model *model, const bf_settings *settings, const bf_limits *limits);

/* ---- Uplinks ---- */

void bf_report_soon(bf_updater *updater);

/* Writes the header of an upload's fragment that starts at `at`. Returns how many of `count` bytes fit after it. */
BF_INLINE size_t bf_start_fragment(uint8_t *frame, size_t limit, unsigned tag, uint32_t at, uint32_t count,
                                   int is_last) {
    size_t room = (limit - BF_UPLOAD_HEADER_BYTES) >> 1 << 1;
    frame[0] = is_last && count <= room ? BF_UPLOAD | BF_LAST_FRAGMENT : BF_UPLOAD;
    frame[1] = (uint8_t)tag;
    frame[2] = (uint8_t)(tag >> 8);
    frame[3] = (uint8_t)(at >> 1);
    frame[4] = (uint8_t)(at >> 9);
    return count < room ? (size_t)count : room;
}

#ifdef __cplusplus
}
#endif
#endif
