/* A device's side of downlinks, which docs/downlinks.md specifies. Most programs use it through bf_node.h.
 *
 *     bf_update_start    once, to read the flash
 *     bf_check_settings  once, if another release of the program may have left settings there
 *     bf_update_open     whenever `changed` is set, once the windows of the running model have been sent
 *     bf_update_receive  each downlink
 *     bf_update_peek     writes a report or the description, if one is due; call bf_update_sent when it has gone
 *
 * Its structs are sent and stored as they lie in memory, and it reads flash as it reads RAM. So it needs a
 * little-endian processor other than an AVR.
 */
#ifndef BF_UPDATER_H
#define BF_UPDATER_H

#include "bitfleet.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An area of flash, which holds two pages of records and then two slots. Offsets count from its start. The callbacks
 * return 0 if they succeed. Erased flash may read as any value. */
typedef struct {
    const uint8_t *bytes; /* where it can be read */
    uint32_t page_bytes;  /* a power of two, from 64 on */
    int (*erase)(void *context, uint32_t offset); /* one page */
    /* Writes the 8 bytes of two words, at a multiple of 8. Each place is written only once after an erase. */
    int (*write)(void *context, uint32_t offset, const uint32_t words[2]);
    void *context;
} bf_flash;

/* `bitfleet pack` writes one of these as NAME_firmware. */
typedef struct {
    const bf_model *model; /* it runs until another is sent, and whenever no slot holds a sound one */
    const uint8_t *description;
    uint32_t description_bytes;
    uint32_t linked_id;        /* names the model and its conversions, and is the same under a later runtime */
    uint32_t period_us;        /* between samples; 0 if that is not known */
    void (*map)(bf_model *);   /* NULL unless an axis map reorders the channels */
} bf_firmware;

typedef struct {
    uint32_t period_ms;   /* between frames; with 0, every window is measured */
    uint16_t heartbeat_s; /* as in a bf_sender */
    uint8_t per_frame;
    uint8_t send; /* a bf_kind */
} bf_settings;

#define BF_ALL_KINDS 15 /* for `sends` */

enum { BF_NEEDS_CLASSIFIER = 1, BF_NEEDS_SIGNATURE = 2 };

/* What the program has room for, and allows. Beside each field is what bf_node_init sets. */
typedef struct {
    uint32_t ram_bytes, slot_bytes, queue_bytes, sample_bytes;
    uint32_t min_period_ms, max_period_ms; /* 0 and a day. At most 2,000,000,000 */
    uint32_t trial_s;                      /* 2 days: how long a model runs unconfirmed. At most 2,000,000 */
    uint32_t report_s;                     /* 6 hours: the longest time between reports. At most 2,000,000 */
    uint16_t retry_s;                      /* 30: the time until a report is first repeated */
    uint16_t max_heartbeat_s;              /* 65,535 */
    uint16_t uplink_bytes;                 /* 51: the payload that the link can always carry */
    uint16_t downlink_bytes;               /* 242: the longest downlink that the program can take */
    uint8_t max_per_frame;                 /* 255 */
    uint8_t sends;                         /* a bit for each bf_kind that may be set */
    uint8_t trial_boots;                   /* 3: how many reboots a trial survives */
    uint8_t traits;                        /* 0; BF_NEEDS_CLASSIFIER if the program uses labels itself */
    char firmware[12];                     /* empty: the program's own version, which needs no final zero */
} bf_limits;

typedef struct bf_updater bf_updater;
typedef struct bf_sampler bf_sampler;

/* Takes a command with its body, and returns the reason for refusing it, or 0. */
typedef unsigned bf_job(bf_updater *updater, unsigned command, const uint8_t *body, size_t length);
bf_job bf_take_models, bf_take_settings, bf_take_samples;
unsigned bf_load_slot(bf_updater *updater), bf_load_signed_slot(bf_updater *updater);

/* All that is constant about a device. Leave the fields of a job NULL, and its limit 0, to do without it. */
typedef struct {
    bf_limits limits;
    bf_settings settings; /* until others are set; from bf_node_init, every window in a frame of bits of its own */
    const bf_firmware *firmware;
    bf_flash flash;
    void *ram;
    bf_job *take_models, *take_settings, *take_samples; /* bf_take_models, and so on */
    unsigned (*load_slot)(bf_updater *);                /* bf_load_slot, or with `verify` bf_load_signed_slot */
    bf_loaded *loaded;
    bf_sensor *sensors; /* one for each channel */
    /* If not NULL, a new model runs only if this returns 1. `context` is the flash's. */
    int (*verify)(void *context, const uint8_t *image, size_t image_bytes, const uint8_t *signature,
                  size_t signature_bytes);
    bf_sampler *sampler;
} bf_board;

enum { BF_IDLE, BF_RECEIVING, BF_TRIAL };

/* A record in flash. It starts as a report does. */
typedef struct {
    uint32_t image_crc, description_crc;
    bf_settings settings;
    uint8_t phase, refusal;
    uint16_t units; /* of 8 bytes, that have been received */
    uint32_t spare_crc;
    uint16_t generation;
    uint8_t current, spare;
    uint32_t length, boots;
    uint32_t slots_id;    /* what the models in the slots depend on: the firmware's `linked_id` plus `slot_bytes` */
    uint32_t defaults_id; /* the CRC of the program's own settings */
    uint32_t crc;
} bf_state;

#define BF_NO_BATTERY 255

/* You may read the commented fields, and write `battery`. */
struct bf_updater {
    uint8_t battery; /* in percent, or BF_NO_BATTERY */
    uint8_t changed; /* not 0 if the model or the settings are to change. Until then, nothing is taken or sent */
    uint8_t sampling, part;
    bf_state state; /* its `settings` and `phase` */
    const bf_board *board;
    bf_device *device; /* the running model */
    const uint8_t *signature;
    uint32_t record_at, description_bytes, undescribed, due_ms, wait_s, trial_end_ms;
    size_t peeked;
    int clean;
};

/* `seed` is the first generation, and should differ between devices. */
void bf_update_start(bf_updater *updater, const bf_board *board, uint16_t seed);

/* Goes back to the program's own settings if those have changed, or if its bounds rule out the ones in flash. */
void bf_check_settings(bf_updater *updater);

/* Checks the model that is to run, and opens it as `device`. If it fails, the one before it is opened. Then call
 * bf_start with the settings, and restore the sender's `seq`. It fails only if the linked model does. */
bf_status bf_update_open(bf_updater *updater, uint32_t now_ms);

void bf_update_receive(bf_updater *updater, const uint8_t *downlink, size_t length);

/* Returns the frame's length, or 0 if none is due or `limit` is under 11. It may end a trial, and so set `changed`. */
size_t bf_update_peek(bf_updater *updater, uint8_t *frame, size_t limit, uint32_t now_ms);
void bf_update_sent(bf_updater *updater, uint32_t now_ms);

/* Makes a report due. Call it after every BF_REPORT_FRAMES frames of windows, for a gateway that started late. */
#define BF_REPORT_FRAMES 32
void bf_update_report(bf_updater *updater);

/* ---- Samples ---- */

/* The size of a buffer for that many windows. */
#define BF_SAMPLE_BYTES(windows, window, channels) (14 + (windows) * (4 + 2UL * (window) * (channels)))
#define BF_MAX_RANGES 12

struct bf_sampler {
    uint8_t *buffer; /* of limits.sample_bytes */
    uint32_t length, window_at, at;
    uint16_t tag, ranges[BF_MAX_RANGES][2];
    uint8_t range, n_ranges, saturated;
};

/* Call this with each sample that bf_push took, and what that returned. After bf_gap, call it with NULL. */
void bf_samples_push(bf_updater *updater, const int32_t *sample, int completed, uint32_t now_ms);

/* Like bf_update_peek and bf_update_sent, for fragments of samples. Use them when that has nothing to send. */
size_t bf_samples_peek(bf_updater *updater, uint8_t *frame, size_t limit, uint32_t now_ms);
void bf_samples_sent(bf_updater *updater);

#ifdef __cplusplus
}
#endif
#endif
