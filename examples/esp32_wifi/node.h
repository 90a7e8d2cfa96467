// The part of an ESP32 sensor that does not depend on its link: its memory, its flash and its sampling.
#pragma once

#include <Preferences.h>
#include <esp_partition.h>
#include <watch_model.h>

#include "imu.h"

// A later model may need more than this one, and only a cable can give it more.
static bf_word ram[BF_WORDS(WATCH_RAM_BYTES + 16384)];
static uint32_t queue[BF_QUEUE_WORDS(128, WATCH_CODE_BYTES + 16)];
static uint8_t sampleBuffer[BF_SAMPLE_BYTES(8, WATCH_WINDOW, WATCH_CHANNELS)];
static bf_sensor sensors[WATCH_CHANNELS];
static bf_loaded loaded;
static bf_sampler sampler;
static bf_flash flash;
static bf_node node;
static Preferences kept;

static const uint32_t SECTOR_BYTES = 4096;
static const uint32_t MAX_NAP_MS = 1000;

static void require(bool condition, const char *problem) {
  while (!condition) {
    Serial.println(problem);
    delay(5000);
  }
}

static int eraseSector(void *partition, uint32_t offset) {
  return esp_partition_erase_range((const esp_partition_t *)partition, offset, SECTOR_BYTES);
}

static int writeWords(void *partition, uint32_t offset, const uint32_t words[2]) {
  return esp_partition_write((const esp_partition_t *)partition, offset, words, 8);
}

// After this, set any limits and settings in node.board, and call startNode.
static void initNode() {
  Serial.begin(115200);
  bf_device *device;
  require(bf_open(&device, &watch_model, ram, sizeof ram) == BF_OK && !watch_selftest(device), "the self-test failed");
  Wire.begin();
  require(imu::start(), "the IMU does not answer");
  require(kept.begin("bitfleet"), "the NVS partition cannot be used");

  auto partition = esp_partition_find_first(ESP_PARTITION_TYPE_DATA, ESP_PARTITION_SUBTYPE_ANY, "bitfleet");
  require(partition, "there is no partition named bitfleet; flash this sketch's partitions.csv");
  const void *bytes = nullptr;
  esp_partition_mmap_handle_t handle;
  require(esp_partition_mmap(partition, 0, partition->size, ESP_PARTITION_MMAP_DATA, &bytes, &handle) == ESP_OK,
          "the partition cannot be mapped");
  flash = {(const uint8_t *)bytes, SECTOR_BYTES, eraseSector, writeWords, (void *)partition};

  bf_node_init(&node, &watch_firmware, &flash, partition->size, ram, sizeof ram, queue, sizeof queue);
  bf_node_allow_settings(&node);
  bf_node_allow_models(&node, &loaded, sensors);
  bf_node_allow_samples(&node, &sampler, sampleBuffer, sizeof sampleBuffer);
}

static void startNode(const char *name) {
  uint32_t boots = kept.getUInt("boots");
  kept.putUInt("boots", boots + 1);
  require(bf_node_start(&node, name, boots, millis()) == BF_OK, "the model does not suit the limits or the settings");
}

// Gives the node the IMU's samples, and switches the IMU off between windows. Returns how soon to call it again.
static uint32_t takeSamples() {
  static bool isOn = true;
  bool isWanted = bf_node_sleep_ms(&node, millis()) < 2 * MAX_NAP_MS;
  if (isOn && !isWanted) imu::stop();
  isOn = isWanted && (isOn || imu::start());
  if (!isOn) return MAX_NAP_MS;

  int32_t sample[WATCH_CHANNELS];
  int waiting;
  while ((waiting = imu::read(sample)) > 0) bf_node_push(&node, sample, millis() - (waiting - 1) * imu::PERIOD_MS);
  if (waiting < 0) {
    bf_node_gap(&node);
    isOn = false;  // the next call sets it up again, in case it has lost its power
  }
  return min<uint32_t>(10 * imu::PERIOD_MS, MAX_NAP_MS);
}
