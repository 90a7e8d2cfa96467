/* The bitfleet runtime: samples in, frames or labels out. C99 with no heap, no floats and no globals.
 *
 *     bf_open   once, to check a model and lay it out in your RAM
 *     bf_push   each sample; it returns 1 when a window is complete
 *     bf_encode that window, then bf_classify it, or bf_queue it
 *     bf_peek   writes a frame of queued windows; call bf_sent when the radio has accepted it
 *
 * Link with --gc-sections (and compile with -ffunction-sections), so that unused code takes no flash.
 */
#ifndef BITFLEET_H
#define BITFLEET_H

#include "bf_layout.h"

/* An AVR reads flash with its own instruction, so there a blob must be declared BF_FLASH. */
#ifdef __AVR__
#include <avr/pgmspace.h>
#define BF_FLASH PROGMEM
#define BF_FLASH_BYTE(address) pgm_read_byte(address)
#else
#define BF_FLASH
#define BF_FLASH_BYTE(address) (*(address))
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    BF_OK = 0,
    BF_ERROR_BLOB = 1,    /* not a model, cut short, damaged, or over a limit */
    BF_ERROR_VERSION = 2, /* a model from a later release */
    BF_ERROR_FLOATS = 3,  /* a node of its tree needs floating point */
    BF_ERROR_RAM = 4,     /* the RAM is too small, or not aligned as a bf_word */
    BF_ERROR_KIND = 5,    /* the model cannot make such frames */
    BF_ERROR_WINDOW = 6,  /* there is no whole window to work on */
    BF_ERROR_LIMIT = 7,   /* not even one waiting window fits the frame, or a node cannot keep to its limits */
    BF_ERROR_FLASH = 8    /* a node cannot use this flash: see bf_updater.h */
} bf_status;

/* ---- Loading a model that is flashed separately. One from `bitfleet pack --format c` needs none of this. ---- */

typedef struct {
    bf_model model; /* for bf_open */
    bf_octaves octaves;
    bf_statistics statistics;
    bf_segments segments;
    bf_envelopes envelopes;
    bf_bands bands;
    bf_pairs pairs;
    bf_filters filters;
    bf_features features;
    bf_landmarks landmarks;
    bf_weights weights;
    bf_hyperplanes hyperplanes;
    bf_projections projections;
    bf_check check;
    bf_codebook codebook;
    bf_tables tables;
    bf_tree tree;
} bf_loaded;

/* Validates an untrusted blob, at any alignment, and finds its parts. Other bytes may follow its device image. The blob
 * is read in place, so it must outlive the model, and `loaded` must not be moved. */
bf_status bf_load(bf_loaded *loaded, const uint8_t *blob, size_t max_bytes);

/* Reads the sensor table that `pack --format hex` puts after the image for --sensor-scale or --axes, so that bf_push
 * takes the board's own samples. Call it after bf_load, with the same `max_bytes`. `sensors` must hold `channels`
 * entries and outlive the model. If the table is absent, or the model has another number of channels, this fails and so
 * does bf_open. */
bf_status bf_load_sensors(bf_loaded *loaded, bf_sensor *sensors, unsigned channels, size_t max_bytes);

/* ---- Samples to labels ---- */

/* Declare a model's RAM as `static bf_word ram[BF_WORDS(bytes)]`. */
typedef union {
    void *pointer;
    int32_t word;
    int16_t half;
} bf_word;
#define BF_WORDS(bytes) (((bytes) + sizeof(bf_word) - 1) / sizeof(bf_word))

/* A running model, which lies at the start of its RAM. You may read the commented fields, but not write any. */
struct bf_device {
    const bf_model *model; /* its sizes are the first fields of a bf_model */
    int16_t *samples;
    int16_t *features;  /* after bf_encode: n_features of them */
    uint8_t *code;      /* after bf_encode: code_bytes of them */
    int32_t *scores;    /* after bf_classify: each class's score, or in a tree each branch's at the last node */
    uint16_t saturated; /* not 0 if the window holds a value beyond the model's range */
    uint16_t filled;
    uint32_t number, skip;
    uint32_t encoded; /* 0 if there is no code; otherwise twice its window's number, plus 1 if that saturated */
};

/* All the RAM that bf_open needs, the window included. `bitfleet inspect` states the same number. */
uint32_t bf_ram_bytes(const bf_model *model);

/* Checks the model's CRC and starts it in `ram`. Both must outlive the device. On an error, *device is NULL. */
bf_status bf_open(bf_device **device, const bf_model *model, void *ram, size_t ram_bytes);

/* Takes one count for each channel. Returns 1 if that completes a window, which is valid until the next call. */
int bf_push(bf_device *device, const int32_t *sample);

/* Call this when samples were missed, for example during sleep. The next sample starts a new window. */
void bf_gap(bf_device *device);

/* Computes the features and the code of the window that bf_push has just completed. If there is none, or a later sample
 * overwrites it before this has read it, this returns BF_ERROR_WINDOW and leaves no window encoded. */
bf_status bf_encode(bf_device *device);

/* Returns the index of the encoded window's class, or -1 if no window is encoded or the model has only an encoder. */
int bf_classify(bf_device *device);

/* The causes of a fault. The last four name a channel too: their fault number is cause + BF_CHANNEL_CAUSES * channel. */
enum { BF_TOO_LARGE = 1, BF_TOO_SMALL, BF_NOISE, BF_RAILED, BF_FLAT, BF_LOUD, BF_QUIET };
#define BF_CHANNEL_CAUSES 4

/* Returns the encoded window's fault number, or 0 if it is sound, no window is encoded, or the model has no sensor
 * check. A check of one bit gives 1 for every fault. `label` is what bf_classify returned, or -1. It is needed because a
 * taught class may be one that the check alone would take for a fault. */
unsigned bf_fault(const bf_device *device, int label);

/* Writes a class's name in UTF-8, truncated to fit `room` bytes with its terminating zero. Returns `name`, which is
 * empty if there is no such class. */
char *bf_class_name(const bf_model *model, int index, char *name, size_t room);

/* ---- Frames ---- */

typedef enum {
    BF_BITS = 0,    /* uncompressed codes, or features for a model with no hyperplanes */
    BF_COMPACT = 1, /* range-coded against the model's codebook, whenever that is shorter */
    BF_FEATURES = 2,
    BF_LABEL = 3
} bf_kind;

/* Declare a sender's queue as `static uint32_t queue[BF_QUEUE_WORDS(windows, bytes)]`.
 * A window's bytes are code_bytes for bits and compact codes, 2 * n_features for features, and 1 for a label. */
#define BF_QUEUE_WORDS(windows, bytes) ((windows) * (2 + ((bytes) + 3) / 4))

/* A buffer size that is large enough for a frame of that many windows, with the longest header. */
#define BF_FRAME_BYTES(windows, bytes) (16 + (windows) * (bytes))

/* A queue of windows that are waiting to be sent. You may read the commented fields, and write the first two. Calls on
 * one sender must not interrupt each other. Those that make a frame may interrupt any call on the device. */
typedef struct {
    uint16_t heartbeat_s; /* if not 0, a window is queued only when its label or fault changes, or at least this often */
    uint16_t seq;         /* the next frame's sequence number; restore it after a sleep that loses the sender */
    uint8_t kind, compact, boot, framed;
    bf_status status; /* after bf_peek or bf_frame: BF_ERROR_LIMIT if no queued window fitted, otherwise BF_OK */
    int last_label;
    bf_device *device;
    uint32_t *queue;
    size_t room, body_bytes, stride, queued, peeked;
    size_t waiting;   /* windows in the queue. With a heartbeat none should wait, so one counts as a full queue */
    uint32_t dropped; /* windows lost to a full queue, to BF_ERROR_WINDOW, or to an age that did not fit a frame */
    uint32_t number, clock_ms, queued_ms, offered_ms;
} bf_sender;

/* Sets up a sender. `boot` counts restarts, and its lowest two bits are sent. Keep that count in memory that survives a
 * restart, if you have any. Waking from sleep is no restart if you restore `seq`. */
bf_status bf_start(bf_sender *sender, bf_device *device, bf_kind kind, unsigned boot, uint32_t *queue,
                   size_t queue_bytes);

/* Call this in place of bf_start after a sleep that kept the sender and its queue, but not the device. `device` must
 * have the same model open, and the clock must have run on. */
void bf_resume(bf_sender *sender, bf_device *device);

/* Queues the encoded window, which ended at `now_ms`. A full queue drops its oldest. Returns BF_ERROR_WINDOW if no new
 * window has been encoded since the last call.
 *
 * The clock may wrap. Here and below, a time up to a day before the last call's counts as no time having passed. */
bf_status bf_queue(bf_sender *sender, uint32_t now_ms);

/* Writes into `frame` as many of the oldest windows as are evenly spaced and fit `limit` bytes, and returns the frame's
 * length. The windows stay queued. Returns 0 if the queue is empty or no window fits; `status` tells which. If `now_ms`
 * is what bf_queue was given for the frame's newest window, the frame is shorter, since it carries no age. */
size_t bf_peek(bf_sender *sender, uint8_t *frame, size_t limit, uint32_t now_ms);

/* Call this when the radio has accepted the frame that bf_peek last wrote. It removes that frame's windows from the
 * queue, and advances `seq`. Windows may have been queued in between. */
void bf_sent(bf_sender *sender);

/* bf_peek and bf_sent in one, for a link that never refuses a frame. */
size_t bf_frame(bf_sender *sender, uint8_t *frame, size_t limit, uint32_t now_ms);

/* Writes a frame of raw samples for `bitfleet record`, which needs no model. Returns its length, or 0 if too long. */
size_t bf_raw_frame(uint8_t *frame, size_t limit, unsigned boot, uint16_t seq, uint32_t rate_millihertz,
                    unsigned channels, const int16_t *samples, size_t n_samples);

/* A buffer size that is large enough for the envelope of a frame. */
#define BF_ENVELOPE_BYTES(frame_bytes, address_bytes)                                                                  \
    ((frame_bytes) + (address_bytes) + 8 + ((frame_bytes) + (address_bytes) + 5) / 254)

/* Wraps a frame for a serial line. Returns the length, or 0 if it does not fit or the address is not 1 to 64 bytes. */
size_t bf_envelope(uint8_t *envelope, size_t limit, const char *address, const uint8_t *frame, size_t frame_bytes);

/* Finds this device's downlinks among the bytes from a serial line. Set the first three fields, and zero the others. */
typedef struct {
    const char *address;
    uint8_t *buffer; /* of BF_ENVELOPE_BYTES for the longest downlink */
    size_t room;
    size_t length;
    uint8_t left, owes_zero;
} bf_unwrapper;

/* Takes one byte. If that ends a sound envelope for this address, it returns the length of what the envelope holds, and
 * points *content to that until the next call. Otherwise it returns 0. */
size_t bf_unwrap(bf_unwrapper *unwrapper, uint8_t byte, const uint8_t **content);

#ifdef __cplusplus
}
#endif
#endif
