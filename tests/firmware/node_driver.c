/* Runs a node on a strict model of flash, one call at a time. nodes.py is its other half.
 *
 * A request is a letter, two numbers and some bytes. An answer is whether the power was cut, and some bytes. Every
 * buffer has exactly its stated size, so that the sanitisers see any overrun.
 */
#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "banked_model.h"
#include "plain_model.h"

enum { CHANNELS = PLAIN_CHANNELS, UNIT = 8, MAX_FLASH = 1 << 16 };
enum { UNTOUCHED, HALF_DONE, DONE, RETURNS_AN_ERROR = 4 }; /* what becomes of the operation that fails */

static uint8_t cells[MAX_FLASH], writable[MAX_FLASH / UNIT], erased;
static uint32_t flash_bytes, operations, failing, failure;
static jmp_buf power_cut;
static bf_flash flash;
static bf_node node;
static bf_unwrapper unwrapper;

/* Sets `count` cells, or fewer if this is the operation that fails. Returns whether it is. */
static int operate(uint32_t offset, const void *bytes, uint32_t count) {
    int fails = ++operations == failing;
    assert(offset % count == 0 && offset + count <= flash_bytes);
    memset(writable + offset / UNIT, !bytes && !fails, count / UNIT);
    if (fails) count = count * (failure % RETURNS_AN_ERROR) / DONE;
    if (bytes) memcpy(cells + offset, bytes, count);
    else memset(cells + offset, erased, count);
    if (fails && failure < RETURNS_AN_ERROR) longjmp(power_cut, 1);
    return fails;
}

static int erase_page(void *context, uint32_t offset) {
    assert(context == cells);
    return operate(offset, NULL, flash.page_bytes);
}

static int write_unit(void *context, uint32_t offset, const uint32_t words[2]) {
    assert(context == cells && writable[offset / UNIT]);
    return operate(offset, words, UNIT);
}

/* The signature of an image is its CRC, backwards. */
static int verify(void *context, const uint8_t *image, size_t image_bytes, const uint8_t *signature, size_t bytes) {
    int matches = context == cells && bytes == 4;
    for (size_t i = 0; matches && i < bytes; i++) matches = signature[i] == image[image_bytes - 1 - i];
    return matches;
}

static void *allocate(void **block, size_t bytes) {
    free(*block);
    return *block = memset(malloc(bytes), 0xA5, bytes);
}

/* `data` is a bf_limits and a bf_settings. */
static bf_status boot(const bf_firmware *firmware, const uint8_t *data, uint32_t now_ms) {
    static void *blocks[6];
    bf_limits limits;
    memcpy(&limits, data, sizeof limits);
    bf_node_init(&node, firmware, &flash, flash_bytes, allocate(blocks, limits.ram_bytes), limits.ram_bytes,
                 allocate(blocks + 1, limits.queue_bytes), limits.queue_bytes);
    if (limits.sends) bf_node_allow_settings(&node);
    if (limits.slot_bytes) {
        bf_node_allow_models(&node, allocate(blocks + 2, sizeof(bf_loaded)),
                             allocate(blocks + 3, CHANNELS * sizeof(bf_sensor)));
    }
    if (limits.sample_bytes) {
        bf_node_allow_samples(&node, allocate(blocks + 4, sizeof(bf_sampler)),
                              allocate(blocks + 5, limits.sample_bytes), limits.sample_bytes);
    }
    assert(node.board.limits.slot_bytes == limits.slot_bytes);
    if (limits.traits & BF_NEEDS_SIGNATURE) node.board.verify = verify;
    node.board.limits = limits;
    memcpy(&node.board.settings, data + sizeof limits, sizeof(bf_settings));
    return bf_node_start(&node, "cow-7", 0, now_ms);
}

/* Pushes one window past the node's timing, and returns its code. */
static size_t measure(const int32_t *counts, size_t samples, uint32_t now_ms, uint8_t *code) {
    bf_device *device = node.updater.device;
    bf_node_gap(&node);
    for (; samples--; counts += CHANNELS) bf_samples_push(&node.updater, counts, bf_push(device, counts), now_ms);
    assert(bf_encode(device) == BF_OK);
    memcpy(code, device->code, device->model->code_bytes);
    return device->model->code_bytes;
}

static size_t number(uint8_t *answer, uint32_t value) {
    memcpy(answer, &value, sizeof value);
    return sizeof value;
}

/* Each envelope's content is answered after its length. */
static size_t unwrap(const uint8_t *data, size_t length, size_t room, uint8_t *answer) {
    static void *buffer;
    const uint8_t *content;
    size_t at = 0;
    unwrapper = (bf_unwrapper){"cow-7", allocate(&buffer, room), room, 0, 0, 0};
    for (size_t i = 0, count; i < length; i++) {
        if (!(count = bf_unwrap(&unwrapper, data[i], &content))) continue;
        at += number(answer + at, (uint32_t)count);
        memcpy(answer + at, content, count);
        at += count;
    }
    return at;
}

static size_t call(uint32_t letter, uint32_t first, uint32_t second, void *data, size_t length, uint8_t *answer) {
    static void *frame;
    static int of_samples;
    size_t count = 0;
    switch (letter) {
    case 'F': /* new flash, which holds `data` */
        flash = (bf_flash){memcpy(cells, data, flash_bytes = (uint32_t)length), first, erase_page, write_unit, cells};
        memset(writable, 0, sizeof writable);
        erased = (uint8_t)second;
        operations = failing = 0;
        return 0;
    case 'X': failing = first ? operations + first : 0, failure = second; return 0;
    case 'D': memcpy(answer, cells, flash_bytes); return flash_bytes;
    case 'B': return number(answer, boot(first ? &banked_firmware : &plain_firmware, data, second));
    case 'b': node.updater.battery = (uint8_t)first; return 0;
    case 'U': return unwrap(data, length, first, answer);
    /* The updater by itself */
    case 'r': bf_update_receive(&node.updater, data, length); return number(answer, node.updater.changed != 0);
    case 'o': return number(answer, bf_update_open(&node.updater, first));
    case 'k':
        count = bf_update_peek(&node.updater, allocate(&frame, first), first, second);
        if ((of_samples = !count) != 0) count = bf_samples_peek(&node.updater, frame, first, second);
        break;
    case 's': of_samples ? bf_samples_sent(&node.updater) : bf_update_sent(&node.updater, first); return 0;
    case 'w': return measure(data, length / sizeof(int32_t) / CHANNELS, first, answer);
    /* The node */
    case 'R': bf_node_receive(&node, data, length, first); return 0;
    case 'K': count = bf_node_peek(&node, allocate(&frame, first), first, second); break;
    case 'S': bf_node_sent(&node, first); return 0;
    case 'P': return number(answer, (uint32_t)bf_node_push(&node, data, first));
    case 'Z': return number(answer, bf_node_sleep_ms(&node, first));
    case 'L': return number(answer, node.sender.dropped);
    default: abort();
    }
    memcpy(answer, frame, count);
    return count;
}

int main(void) {
    static uint8_t answer[MAX_FLASH];
    static uint32_t request[4], header[2];
    static void *data;
    while (fread(request, sizeof request, 1, stdin)) {
        assert(fread(allocate(&data, request[3]), 1, request[3], stdin) == request[3]);
        header[0] = 1, header[1] = 0;
        if (!setjmp(power_cut)) {
            header[1] = (uint32_t)call(request[0], request[1], request[2], data, request[3], answer);
            header[0] = 0;
        }
        fwrite(header, sizeof header, 1, stdout);
        fwrite(answer, 1, header[1], stdout);
        fflush(stdout);
    }
    return 0;
}
