/* The program of docs/node.md on QEMU's micro:bit, with the nRF51's flash controller, and its UART as the link.
 * Its sensor replays a table of counts for ever. It reboots once, in the middle of its first transfer. */
#include "node.inc"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART(offset) REGISTER(0x40002000 + (offset))
#define NVMC(offset) REGISTER(0x4001E000 + (offset))
#define SYSTICK(offset) REGISTER(0xE000E010 + (offset))
#define AIRCR REGISTER(0xE000ED0C)
#define BOOTS REGISTER(STACK_TOP) /* nothing clears it */
#define STACK_TOP 0x20003FF8
#define RESET_REQUEST 0x05FA0004

enum { START_RX = 0, RX_READY = 0x108, RX_DATA = 0x518, ENABLE = 0x500 };
enum { START_TX = 8, TX_READY = 0x11C, TX_DATA = 0x51C };
enum { READY = 0x400, CONFIG = 0x504, ERASE_PAGE = 0x508 };
enum { READ_ONLY, WRITING, ERASING };
enum { CONTROL = 0, RELOAD = 4, COUNT_AND_INTERRUPT = 7, CLOCK_MHZ = 16 };

static const char name[] = "cow-7";
static const int32_t counts[][WATCH_CHANNELS] = {
#include "counts.inc"
};

static void configure_flash(uint32_t mode) {
    while (!NVMC(READY)) continue;
    NVMC(CONFIG) = mode;
}

int flash_erase(void *context, uint32_t offset) {
    (void)context;
    configure_flash(ERASING);
    NVMC(ERASE_PAGE) = (uint32_t)flash_area + offset;
    configure_flash(READ_ONLY);
    return 0;
}

int flash_write(void *context, uint32_t offset, const uint32_t words[2]) {
    (void)context;
    for (unsigned i = 0; i < 2; i++) {
        configure_flash(WRITING);
        REGISTER((uint32_t)flash_area + offset + 4 * i) = words[i];
    }
    configure_flash(READ_ONLY);
    return 0;
}

int radio_send(const uint8_t *frame, size_t length) {
    uint8_t envelope[BF_ENVELOPE_BYTES(51, sizeof name)];
    length = bf_envelope(envelope, sizeof envelope, name, frame, length);
    for (size_t i = 0; i < length; i++) {
        UART(TX_DATA) = envelope[i];
        while (!UART(TX_READY)) continue;
        UART(TX_READY) = 0;
    }
    return 1;
}

static void listen(uint32_t now_ms) {
    static uint8_t buffer[BF_ENVELOPE_BYTES(242, sizeof name)];
    static bf_unwrapper unwrapper = {name, buffer, sizeof buffer, 0, 0, 0};
    while (UART(RX_READY)) {
        const uint8_t *downlink;
        UART(RX_READY) = 0;
        size_t length = bf_unwrap(&unwrapper, (uint8_t)UART(RX_DATA), &downlink);
        if (!length) continue;
        if (BOOTS == 1 && node.updater.state.phase == BF_RECEIVING) AIRCR = RESET_REQUEST;
        else on_downlink(downlink, length, now_ms);
    }
}

void reset(void) {
    UART(ENABLE) = 4;
    UART(START_TX) = UART(START_RX) = 1;
    SYSTICK(RELOAD) = CLOCK_MHZ * WATCH_PERIOD_US;
    SYSTICK(CONTROL) = COUNT_AND_INTERRUPT;
    start(name, BOOTS++, 0);
    for (uint32_t t = 0;; t++) {
        uint32_t now_ms = t * (WATCH_PERIOD_US / 1000);
        __asm__("wfi");
        on_sample(counts[t % (sizeof counts / sizeof *counts)], now_ms);
        listen(now_ms);
    }
}

static void wake(void) {}

__attribute__((section(".vectors"))) const struct {
    uint32_t stack;
    void (*handlers[15])(void);
} vectors = {STACK_TOP, {reset, [14] = wake}};
