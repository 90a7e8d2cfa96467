/* Runs a script of calls into the runtime, and writes each answer as a length and that many bytes. c_scripts.py writes
 * the scripts. On a host every buffer is a heap block of its exact size, so that a sanitiser sees any overrun. */
#include "bitfleet.h"

static const uint8_t *at;
static void put(uint8_t byte);
static void *allocate(size_t size);
static void release(void);
static const uint8_t *place_blob(size_t size, unsigned offset);

#ifdef EXPORTED
#include EXPORTED
#else
static const bf_model *const exported[1];
static int (*const selftests[1])(bf_device *);
#endif

static const bf_model *model;
static bf_loaded loaded;
static bf_device *device;
static bf_sender sender;
static int32_t *sample;

static uint32_t read_word(void) {
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 32; shift += 8) value |= (uint32_t)BF_FLASH_BYTE(at++) << shift;
    return value;
}

static uint8_t *read_bytes(size_t *length) {
    uint8_t *copy = allocate(*length = read_word());
    for (size_t i = 0; i < *length; i++) copy[i] = BF_FLASH_BYTE(at++);
    return copy;
}

static void put_word(uint32_t value) {
    for (unsigned shift = 0; shift < 32; shift += 8) put((uint8_t)(value >> shift));
}

static void answer(const void *data, size_t length) {
    put_word(length);
    for (size_t i = 0; i < length; i++) put(((const uint8_t *)data)[i]);
}

static void answer_number(int32_t value) { answer(&value, 4); }

static bf_status open_in(size_t ram_bytes) {
    uint8_t *ram = allocate(ram_bytes);
    for (size_t i = 0; i < ram_bytes && i < 4096; i++) ram[i] = 0xA5;
    bf_status status = bf_open(&device, model, ram, ram_bytes);
    if (device) sample = allocate(4 * model->channels);
    return status;
}

static void load(void) {
    release();
    size_t offset = read_word(), channels = read_word(), length = read_word();
    bf_status status = bf_load(&loaded, place_blob(length, offset), length);
    if (channels) status = bf_load_sensors(&loaded, allocate(channels * sizeof(bf_sensor)), channels, length);
    answer_number(status);
    at += length;
    model = &loaded.model;
}

static void push(int encoding) {
    for (uint32_t count = read_word(); count; count--) {
        for (unsigned i = 0; i < model->channels; i++) sample[i] = (int32_t)read_word();
        if (!bf_push(device, sample) || !encoding) continue;
        size_t bank_words = model->octaves ? model->channels * (2 * model->octaves->levels + 1) : 0;
        answer(device->samples + 2 * bank_words, 2 * model->length * model->channels);
        bf_encode(device);
        answer(device->features, 2 * model->n_features);
        answer(device->code, model->code_bytes);
        answer_number(bf_classify(device));
        answer_number((int32_t)bf_fault(device, bf_classify(device)));
        answer(device->scores, 4 * model->n_classes);
        answer_number(device->saturated != 0);
    }
}

/* Runs whatever model a damaged blob describes, in exactly the RAM that it asks for. */
static void exercise(void) {
    int fits = bf_ram_bytes(model) <= read_word();
    if (!fits || open_in(bf_ram_bytes(model))) return;
    for (int32_t noise = 1, complete = 0; !complete;) {
        for (unsigned i = 0; i < model->channels; i++) sample[i] = (noise = (noise * 1103 + 12345) % 70001) - 35000;
        complete = bf_push(device, sample);
    }
    bf_encode(device);
    int label = bf_classify(device);
    if (label < -1 || label >= (int)model->n_classes) __builtin_trap();
    if (bf_fault(device, label) + model->n_classes > 256) __builtin_trap();
    bf_class_name(model, label, allocate(8), 8);
    for (int kind = BF_BITS; kind <= BF_LABEL; kind++) {
        if (bf_start(&sender, device, (bf_kind)kind, 0, allocate(256), 256)) continue;
        bf_queue(&sender, 0);
        bf_resume(&sender, device); /* so that the same window can be queued again */
        bf_queue(&sender, 10);
        bf_frame(&sender, allocate(51), 51, 20);
    }
}

static void run(void);

/* A feature block that runs the script's next calls between the first two channels, as an interrupt might. */
static unsigned channels_measured;
static void interrupt(bf_pass *pass, const bf_block *block) {
    (void)pass, (void)block;
    if (channels_measured++ == 1) run();
}

static bf_status encode_interrupted(void) {
    bf_block block = {interrupt, loaded.features.per_channel};
    loaded.features.per_channel = &block;
    channels_measured = 0;
    bf_status status = bf_encode(device);
    loaded.features.per_channel = block.next;
    return status;
}

static void run(void) {
    for (uint32_t call; (call = read_word()) != 0;) {
        size_t length;
        if (call == 'L') load();
        if (call == 'M') release(), model = exported[read_word()];
        if (call == 'O') answer_number(open_in(read_word()));
        if (call == 'T') answer_number(selftests[read_word()](device));
        if (call == 'X') exercise();
        if (call == 'P' || call == 'p') push(call == 'P');
        if (call == 'D') answer_number(bf_encode(device));
        if (call == 'I') answer_number(encode_interrupted());
        if (call == 'V') answer(device->code, model->code_bytes), answer(device->scores, 4 * model->n_classes);
        if (call == 'C') answer_number(bf_classify(device));
        if (call == 'G') bf_gap(device);
        if (call == 'Q') answer_number(bf_queue(&sender, read_word()));
        if (call == 'A') bf_sent(&sender);
        if (call == 'W') bf_resume(&sender, device);
        if (call == 'Z') sender.seq = (uint16_t)read_word();
        if (call == 'B') length = read_word(), answer_number((int32_t)BF_FRAME_BYTES(length, model->code_bytes));
        if (call == 'S') {
            uint32_t kind = read_word(), boot = read_word(), heartbeat_s = read_word(), queue_bytes = read_word();
            answer_number(bf_start(&sender, device, (bf_kind)kind, boot, allocate(queue_bytes), queue_bytes));
            sender.heartbeat_s = (uint16_t)heartbeat_s;
        }
        if (call == 'F' || call == 'K') {
            uint32_t limit = read_word(), now_ms = read_word();
            uint8_t *frame = allocate(limit);
            answer(frame, (call == 'F' ? bf_frame : bf_peek)(&sender, frame, limit, now_ms));
            answer_number(sender.status);
            answer_number((int32_t)sender.waiting);
            answer_number((int32_t)sender.dropped);
        }
        if (call == 'N') {
            uint32_t index = read_word(), room = read_word();
            char *name = bf_class_name(model, (int)(int32_t)index, allocate(room), room);
            for (length = 0; name[length];) length++;
            answer(name, length);
        }
        if (call == 'E') {
            uint32_t limit = read_word();
            uint8_t *envelope = allocate(limit), *address = read_bytes(&length), *frame = read_bytes(&length);
            answer(envelope, bf_envelope(envelope, limit, (char *)address, frame, length));
        }
        if (call == 'R') {
            uint32_t limit = read_word(), boot = read_word(), seq = read_word();
            uint32_t rate = read_word(), channels = read_word();
            uint8_t *frame = allocate(limit), *counts = read_bytes(&length);
            length = bf_raw_frame(frame, limit, boot, seq, rate, channels, (int16_t *)counts, length / 2 / channels);
            answer(frame, length);
        }
    }
}

#ifdef __linux__
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *blocks[1 << 16];
static size_t n_blocks;

static void put(uint8_t byte) { putchar(byte); }
static void *allocate(size_t size) { return blocks[n_blocks++] = malloc(size); }
static void release(void) {
    while (n_blocks) free(blocks[--n_blocks]);
}
static const uint8_t *place_blob(size_t size, unsigned offset) {
    return memcpy((char *)allocate(size + offset) + offset, at, size);
}

int main(void) {
    uint32_t size;
    if (fread(&size, 4, 1, stdin) != 1) return 1;
    uint8_t *script = malloc(size);
    if (fread(script, 1, size, stdin) != size) return 1;
    at = script;
    run();
    release();
    free(script);
    return 0;
}
#else
static bf_word heap[BF_WORDS(HEAP_BYTES)];
static size_t used;

static void *allocate(size_t size) { return heap + (used += BF_WORDS(size + 7) & ~1u) - (BF_WORDS(size + 7) & ~1u); }
static void release(void) { used = 0; }
static const uint8_t *place_blob(size_t size, unsigned offset) { return (void)size, (void)offset, at; }

#ifdef __AVR__
#include <avr/interrupt.h>
#include <avr/sleep.h>

static const uint8_t script[] BF_FLASH = {
#include "script.inc"
};

static void send(char character) {
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = character;
}

static void put(uint8_t byte) {
    static uint8_t column;
    send("0123456789abcdef"[byte >> 4]);
    send("0123456789abcdef"[byte & 15]);
    if (++column % 64 == 0) send('\n');
}

int main(void) {
    UCSR0B = 1 << TXEN0;
    at = script;
    run();
    send('\n');
    cli();
    sleep_mode();
}
#else
static uint8_t *output;

static void put(uint8_t byte) { *output++ = byte; }

size_t drive(const uint8_t *script, uint8_t *answers) {
    at = script;
    output = answers;
    run();
    return (size_t)(output - answers);
}
#endif
#endif
