// An ESP32 with an MPU-6050 that sends frames to an MQTT broker over Wi-Fi, and takes settings, requests for samples
// and new models. Fill in secrets.h. It needs version 3 of Arduino's ESP32 core, and no other library.
#include <WiFi.h>
#include <mqtt_client.h>

#include <atomic>

#include "node.h"
#include "secrets.h"

static const char FIRMWARE_VERSION[] = "wifi 1.0";
static const char UP_TOPIC[] = "bitfleet/" DEVICE_NAME "/up", DOWN_TOPIC[] = "bitfleet/" DEVICE_NAME "/down";
static const int PAYLOAD_BYTES = 512;

struct Downlink {
  int length;
  uint8_t bytes[PAYLOAD_BYTES];
};

static esp_mqtt_client_handle_t client;
static std::atomic<bool> isConnected(false);
static QueueHandle_t downlinks;

// This runs in the MQTT client's task, so it leaves the node alone.
static void onEvent(void *, esp_event_base_t, int32_t id, void *data) {
  auto event = (esp_mqtt_event_handle_t)data;
  if (id == MQTT_EVENT_CONNECTED) {
    isConnected = esp_mqtt_client_subscribe_single(client, DOWN_TOPIC, 1) >= 0;
    Serial.println("connected");
  } else if (id == MQTT_EVENT_DISCONNECTED) {
    isConnected = false;
    Serial.println("not connected; check secrets.h if this lasts");
  } else if (id == MQTT_EVENT_DATA && event->data_len > 0 && event->total_data_len <= PAYLOAD_BYTES) {
    Downlink downlink = {event->data_len, {}};
    memcpy(downlink.bytes, event->data, event->data_len);
    xQueueSend(downlinks, &downlink, 0);
  }
}

void setup() {
  initNode();
  node.board.limits.uplink_bytes = node.board.limits.downlink_bytes = PAYLOAD_BYTES;
  strncpy(node.board.limits.firmware, FIRMWARE_VERSION, sizeof node.board.limits.firmware);
  startNode(DEVICE_NAME);

  // Both Wi-Fi and the client reconnect by themselves. Meanwhile windows wait in the node's queue.
  WiFi.begin(WIFI_NAME, WIFI_PASSWORD);
  esp_mqtt_client_config_t config = {};
  config.broker.address.uri = BROKER_URL;
#ifdef BROKER_CA
  config.broker.verification.certificate = BROKER_CA;
#endif
  config.credentials.client_id = config.credentials.username = DEVICE_NAME;
  config.credentials.authentication.password = DEVICE_PASSWORD;
  downlinks = xQueueCreate(4, sizeof(Downlink));
  client = esp_mqtt_client_init(&config);
  require(client && esp_mqtt_client_register_event(client, MQTT_EVENT_ANY, onEvent, nullptr) == ESP_OK &&
              esp_mqtt_client_start(client) == ESP_OK,
          "the MQTT client did not start; check BROKER_URL");
}

void loop() {
  takeSamples();

  Downlink downlink;
  if (xQueueReceive(downlinks, &downlink, 0)) bf_node_receive(&node, downlink.bytes, downlink.length, millis());

  uint8_t frame[PAYLOAD_BYTES];
  size_t length = isConnected ? bf_node_peek(&node, frame, sizeof frame, millis()) : 0;
  bool wasSent = length && esp_mqtt_client_publish(client, UP_TOPIC, (const char *)frame, length, 1, 0) >= 0;
  if (wasSent) bf_node_sent(&node, millis());
  delay(10);
}
