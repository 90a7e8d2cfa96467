// These headers stand in for the ESP32's Arduino core and its libraries, so that a sketch runs on the host. They
// declare only what the examples use. What a board keeps through a power cut is in files of the working directory.
//
// The clock moves only while the sketch waits, so a busy host changes nothing. SPEED_UP is its rate against real time.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <iterator>
#include <mutex>
#include <string>

using std::max;
using std::min;

typedef int esp_err_t;
const esp_err_t ESP_OK = 0;

inline std::string readFile(const std::string &name) {
  std::ifstream file(name, std::ios::binary);
  return std::string(std::istreambuf_iterator<char>(file), {});
}

static uint32_t clockMs;

inline uint32_t millis() { return clockMs; }

inline void delay(uint32_t ms) {
  static uint32_t owedMs;
  clockMs += ms;
  if ((owedMs += ms) < 5 * SPEED_UP) return;
  usleep(owedMs * 1000ull / SPEED_UP);
  owedMs = 0;
}

inline long random(long limit) { return rand() % limit; }
inline uint32_t analogReadMilliVolts(uint8_t) { return 1990; }

static struct {
  void begin(unsigned long) {}
  void flush() {}
  void println(const char *text) { fprintf(stderr, "%s\n", text); }
  template <typename... Values>
  void printf(const char *format, Values... values) { fprintf(stderr, format, values...); }
} Serial;

inline struct Esp {
  void restart() { exit(3); }
} ESP;

// FreeRTOS's queues
struct Queue {
  size_t length, itemBytes;
  std::deque<std::string> items;
  std::mutex mutex;
};
typedef Queue *QueueHandle_t;

inline QueueHandle_t xQueueCreate(size_t length, size_t itemBytes) { return new Queue{length, itemBytes, {}, {}}; }

inline int xQueueSend(QueueHandle_t queue, const void *item, uint32_t) {
  std::lock_guard<std::mutex> lock(queue->mutex);
  if (queue->items.size() == queue->length) return 0;
  queue->items.emplace_back((const char *)item, queue->itemBytes);
  return 1;
}

inline int xQueueReceive(QueueHandle_t queue, void *item, uint32_t) {
  std::lock_guard<std::mutex> lock(queue->mutex);
  if (queue->items.empty()) return 0;
  queue->items.front().copy((char *)item, queue->itemBytes);
  queue->items.pop_front();
  return 1;
}

void setup();
void loop();

int main() {
  for (setup();;) loop();
}
