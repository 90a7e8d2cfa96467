/* A sensor that can be reached: it reports, and obeys `bitfleet set`, `sample` and `rollout`. See docs/node.md.
 *
 *     bf_node_init     with the firmware that `bitfleet pack` exported, your flash, and memory
 *     bf_node_allow_*  for each job that you want. The linker drops the others
 *     bf_node_start    after you have set any limits in node.board
 *     bf_node_push     each sample
 *     bf_node_peek     writes the next frame, if one is due; call bf_node_sent when the link has accepted it
 *     bf_node_receive  each downlink
 *
 * No call on a node may interrupt another. `now_ms` is from a clock that runs on during sleep, and may wrap.
 */
#ifndef BF_NODE_H
#define BF_NODE_H

#include "bf_updater.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It must not be moved. You may read the commented fields. */
typedef struct {
    bf_board board;     /* write its `limits`, `settings` and `verify` before bf_node_start */
    bf_updater updater; /* write its `battery` at any time; `updater.device` is for bf_classify and bf_fault */
    bf_sender sender;   /* its `dropped` counts the windows that were measured and never sent */
    uint32_t *queue;
    uint32_t flash_bytes, due_ms;
    uint8_t asleep, peeked, windows_went_last;
    const struct bf_sampling *sampling;
} bf_node;

/* `flash_bytes` is the size of the whole area: two pages for the settings, and the rest for two slots. `ram` is for the
 * running model, so leave room for later ones. Declare `queue` with BF_QUEUE_WORDS. All must outlive the node. */
void bf_node_init(bf_node *node, const bf_firmware *firmware, const bf_flash *flash, uint32_t flash_bytes, void *ram,
                  size_t ram_bytes, uint32_t *queue, size_t queue_bytes);

/* For `bitfleet set`. */
void bf_node_allow_settings(bf_node *node);

/* For `bitfleet rollout`. `sensors` has an entry for each channel. */
void bf_node_allow_models(bf_node *node, bf_loaded *loaded, bf_sensor *sensors);

/* For `bitfleet sample`. Declare `buffer` with BF_SAMPLE_BYTES. */
void bf_node_allow_samples(bf_node *node, bf_sampler *sampler, uint8_t *buffer, size_t buffer_bytes);

/* Reads the flash, and opens the model that is to run. `name` is any text that differs between devices, and `boot` is
 * as for bf_start. It fails if the flash or a limit is unusable, or the linked model does not suit them or the RAM. */
bf_status bf_node_start(bf_node *node, const char *name, unsigned boot, uint32_t now_ms);

/* Takes one count for each channel. Returns 1 if that completes a window, which it has then encoded and queued.
 * Between the windows of a period it ignores samples, so you may push all the time, or only when it is awake. */
int bf_node_push(bf_node *node, const int32_t *sample, uint32_t now_ms);

/* Call this when samples were missed while the node wanted them. */
void bf_node_gap(bf_node *node);

/* How long the sensor may stay off. It is 0 while the node wants samples. */
uint32_t bf_node_sleep_ms(const bf_node *node, uint32_t now_ms);

/* Writes the next frame that is due, in at most `limit` bytes, and returns its length, or 0 if there is none. Call it
 * whenever the link could send, and at least after each window and each downlink. */
size_t bf_node_peek(bf_node *node, uint8_t *frame, size_t limit, uint32_t now_ms);

/* Call this when the link has accepted the frame that bf_node_peek last wrote. */
void bf_node_sent(bf_node *node, uint32_t now_ms);

/* Takes a downlink. It may erase and write flash. */
void bf_node_receive(bf_node *node, const uint8_t *downlink, size_t length, uint32_t now_ms);

#ifdef __cplusplus
}
#endif
#endif
