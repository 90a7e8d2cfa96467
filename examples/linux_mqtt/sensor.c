/* A sensor on Linux that sends frames to an MQTT broker, and takes settings, requests for samples and new models.
 *
 *     read_my_sensor | ./sensor NAME FILE HOST PORT
 *
 * Each line of input is one sample: a count for each channel, separated by commas or spaces. An empty line says that
 * samples were missed. FILE keeps the models and the settings. The login is in the environment: BITFLEET_PASSWORD, with
 * NAME as the user unless BITFLEET_USERNAME is set, and for TLS BITFLEET_CA_FILE.
 */
#define _DEFAULT_SOURCE

#include <err.h>
#include <fcntl.h>
#include <mosquitto.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "watch_model.h"

enum { PAGE_BYTES = 4096, FLASH_BYTES = 64 * PAGE_BYTES, PAYLOAD_BYTES = 4096, MAX_UNACKNOWLEDGED = 16 };
static const char FIRMWARE_VERSION[] = "linux 1.0";

/* A later model may need more than this one. */
static bf_word ram[BF_WORDS(WATCH_RAM_BYTES + 262144)];
static uint32_t queue[BF_QUEUE_WORDS(1024, WATCH_CODE_BYTES + 32)];
static uint8_t sample_buffer[BF_SAMPLE_BYTES(32, WATCH_WINDOW, WATCH_CHANNELS)];
static bf_sensor sensors[WATCH_CHANNELS];
static bf_loaded loaded;
static bf_sampler sampler;
static bf_node node;

static int file, port;
static const char *host;
static struct mosquitto *client;
static char up_topic[160], down_topic[160];

/* MQTT has its own thread. This guards the node and the two numbers. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int is_connected, unacknowledged;

static uint32_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint32_t)now.tv_sec * 1000 + (uint32_t)(now.tv_nsec / 1000000);
}

/* ---- A file as flash. Its writes are synchronous, so they reach the disk in order. ---- */

static int erase_page(void *context, uint32_t offset) {
    static const uint8_t zeros[PAGE_BYTES];
    (void)context;
    return pwrite(file, zeros, PAGE_BYTES, offset) != PAGE_BYTES;
}

static int write_words(void *context, uint32_t offset, const uint32_t words[2]) {
    (void)context;
    return pwrite(file, words, 8, offset) != 8;
}

static void start_node(const char *name, const char *path) {
    static bf_flash flash = {NULL, PAGE_BYTES, erase_page, write_words, NULL};
    file = open(path, O_RDWR | O_CREAT | O_DSYNC, 0600);
    if (file < 0) err(2, "%s", path);
    if (flock(file, LOCK_EX | LOCK_NB)) errx(2, "%s: another sensor is using it", path);
    off_t size = lseek(file, 0, SEEK_END);
    if (size != 0 && size != FLASH_BYTES + 1) errx(2, "%s: this program did not write that file; name a new one", path);

    uint8_t boots = 0; /* the file's last byte */
    if (pread(file, &boots, 1, FLASH_BYTES) == 1) boots++;
    if (pwrite(file, &boots, 1, FLASH_BYTES) != 1) err(2, "%s", path);
    flash.bytes = mmap(NULL, FLASH_BYTES, PROT_READ, MAP_SHARED, file, 0);
    if (flash.bytes == MAP_FAILED) err(2, "%s", path);

    bf_node_init(&node, &watch_firmware, &flash, FLASH_BYTES, ram, sizeof ram, queue, sizeof queue);
    bf_node_allow_settings(&node);
    bf_node_allow_models(&node, &loaded, sensors);
    bf_node_allow_samples(&node, &sampler, sample_buffer, sizeof sample_buffer);
    node.board.limits.uplink_bytes = node.board.limits.downlink_bytes = PAYLOAD_BYTES;
    strncpy(node.board.limits.firmware, FIRMWARE_VERSION, sizeof node.board.limits.firmware);
    bf_status status = bf_node_start(&node, name, boots, now_ms());
    if (status != BF_OK) errx(1, "the model did not start: status %d", (int)status);
}

/* ---- MQTT ---- */

/* Every change to the node ends here, since any may make a frame due. While the broker is away, windows stay queued. */
static void send_and_unlock(void) {
    uint8_t frame[PAYLOAD_BYTES];
    while (is_connected && unacknowledged < MAX_UNACKNOWLEDGED) {
        int length = (int)bf_node_peek(&node, frame, sizeof frame, now_ms());
        int result = length ? mosquitto_publish(client, NULL, up_topic, length, frame, 1, false) : MOSQ_ERR_INVAL;
        if (result != MOSQ_ERR_SUCCESS && result != MOSQ_ERR_NO_CONN) break; /* it keeps that one until it reconnects */
        bf_node_sent(&node, now_ms());
        unacknowledged++;
    }
    pthread_mutex_unlock(&lock);
}

static void on_connect(struct mosquitto *connection, void *context, int refusal) {
    (void)context;
    if (refusal) errx(2, "%s", mosquitto_connack_string(refusal));
    mosquitto_subscribe(connection, NULL, down_topic, 1);
    warnx("connected");
    pthread_mutex_lock(&lock);
    is_connected = 1;
    send_and_unlock();
}

static void on_acknowledged(struct mosquitto *connection, void *context, int id) {
    (void)connection, (void)context, (void)id;
    pthread_mutex_lock(&lock);
    unacknowledged--;
    send_and_unlock();
}

static void on_downlink(struct mosquitto *connection, void *context, const struct mosquitto_message *message) {
    (void)connection, (void)context;
    pthread_mutex_lock(&lock);
    bf_node_receive(&node, message->payload, (size_t)message->payloadlen, now_ms());
    send_and_unlock();
}

/* libmosquitto's own thread gives up on some errors, such as a name that does not resolve before the network is up. */
static void *stay_connected(void *unused) {
    for (;; sleep(2)) {
        int result = mosquitto_connect(client, host, port, 30);
        while (result == MOSQ_ERR_SUCCESS) result = mosquitto_loop(client, 1000, 1);
        warnx("not connected: %s", mosquitto_strerror(result));
        pthread_mutex_lock(&lock);
        is_connected = 0;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void start_mqtt(const char *name) {
    const char *user = getenv("BITFLEET_USERNAME"), *password = getenv("BITFLEET_PASSWORD");
    const char *ca_file = getenv("BITFLEET_CA_FILE");
    snprintf(up_topic, sizeof up_topic, "bitfleet/%s/up", name);
    snprintf(down_topic, sizeof down_topic, "bitfleet/%s/down", name);
    mosquitto_lib_init();
    if (!(client = mosquitto_new(name, true, NULL))) err(2, "%s", name);
    if (password) mosquitto_username_pw_set(client, user ? user : name, password);
    if (ca_file && mosquitto_tls_set(client, ca_file, NULL, NULL, NULL, NULL)) errx(2, "%s: cannot be read", ca_file);
    mosquitto_connect_callback_set(client, on_connect);
    mosquitto_publish_callback_set(client, on_acknowledged);
    mosquitto_message_callback_set(client, on_downlink);
    mosquitto_threaded_set(client, true);
    pthread_t thread;
    if (pthread_create(&thread, NULL, stay_connected, NULL)) errx(1, "cannot start a thread");
}

/* ---- Samples ---- */

/* Returns how many counts the line holds, or -1 if it holds anything else or too many. */
static int parse_counts(const char *line, int32_t *sample) {
    int channels = 0;
    for (char *end; *(line += strspn(line, ", \t\r\n")); line = end) {
        long long count = strtoll(line, &end, 10);
        if (end == line || channels == WATCH_CHANNELS || count != (int32_t)count) return -1;
        sample[channels++] = (int32_t)count;
    }
    return channels;
}

int main(int argc, char **argv) {
    if (argc != 5 || (port = atoi(argv[4])) <= 0) errx(2, "usage: sensor NAME FILE HOST PORT");
    const char *name = argv[1];
    if (!*name || strlen(name) > 128 || strpbrk(name, "/+#%")) errx(2, "a name is 1 to 128 bytes, with none of /+#%%");
    host = argv[3];
    start_node(name, argv[2]);
    start_mqtt(name);

    char *line = NULL;
    for (size_t room = 0, number = 1; getline(&line, &room, stdin) >= 0; number++) {
        int32_t sample[WATCH_CHANNELS];
        int channels = parse_counts(line, sample);
        if (channels && channels != WATCH_CHANNELS) errx(2, "line %zu is not %d whole numbers", number, WATCH_CHANNELS);
        pthread_mutex_lock(&lock);
        if (channels) bf_node_push(&node, sample, now_ms());
        else bf_node_gap(&node);
        send_and_unlock();
    }

    /* Give the last frames up to five seconds. */
    pthread_mutex_lock(&lock);
    for (int waits = 0; waits < 100 && (unacknowledged || !is_connected); waits++) {
        pthread_mutex_unlock(&lock);
        usleep(50000);
        pthread_mutex_lock(&lock);
    }
    if (unacknowledged || !is_connected) errx(1, "the input has ended, and the broker does not have the last frames");
    if (node.sender.dropped) errx(1, "%lu windows were dropped", (unsigned long)node.sender.dropped);
    return 0;
}
