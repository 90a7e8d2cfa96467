/* Runs a loop from the manual, which is in loop.inc, on counts from standard input at 50 Hz. It prints the time and the
 * bytes of each frame. The arguments are the heartbeat, and the time in milliseconds until which the radio is busy. */
#include <stdio.h>
#include <stdlib.h>

#include "loop.inc"

static uint32_t now, busy_until;

static int transmit(const uint8_t *frame, size_t length) {
    if (now < busy_until) return 0;
    printf("%lu ", (unsigned long)now);
    while (length--) printf("%02x", *frame++);
    return printf("\n");
}

#ifdef RADIO_RETURNS_NOTHING
void radio_send(const uint8_t *frame, size_t length) { transmit(frame, length); }
#else
int radio_send(const uint8_t *frame, size_t length) { return transmit(frame, length); }
#endif

int main(int argc, char **argv) {
    int32_t counts[WATCH_CHANNELS];
    if (argc != 3 || !start(0)) return 1;
    /* The self-test's last window is no measurement. */
    if (bf_classify(device) != -1 || bf_encode(device) != BF_ERROR_WINDOW) return 2;
    sender.heartbeat_s = (uint16_t)atoi(argv[1]);
    busy_until = (uint32_t)atoi(argv[2]);
    while (fread(counts, sizeof counts, 1, stdin)) on_sample(counts, now += 20);
    return (int)sender.dropped;
}
