// ESP-IDF's MQTT client, on libmosquitto. Like the real one, it reconnects and sends events in its own thread.
#pragma once

#include <mosquitto.h>

enum esp_mqtt_event_id_t {
  MQTT_EVENT_ANY = -1, MQTT_EVENT_ERROR, MQTT_EVENT_CONNECTED, MQTT_EVENT_DISCONNECTED, MQTT_EVENT_DATA = 6
};
typedef const char *esp_event_base_t;
typedef void (*esp_event_handler_t)(void *argument, esp_event_base_t base, int32_t id, void *data);

struct esp_mqtt_client_config_t {
  struct {
    struct { const char *uri; } address;
    struct { const char *certificate; } verification;
  } broker;
  struct {
    const char *username, *client_id;
    struct { const char *password; } authentication;
  } credentials;
};

typedef struct esp_mqtt_client {
  esp_mqtt_client_config_t config;
  mosquitto *connection;
  esp_event_handler_t handler;
} *esp_mqtt_client_handle_t;

typedef struct esp_mqtt_event_t {
  esp_mqtt_event_id_t event_id;
  esp_mqtt_client_handle_t client;
  char *data;
  int data_len, total_data_len;
} *esp_mqtt_event_handle_t;

inline void sendEvent(void *client, esp_mqtt_event_id_t id, void *data = nullptr, int length = 0) {
  esp_mqtt_event_t event = {id, (esp_mqtt_client *)client, (char *)data, length, length};
  event.client->handler(nullptr, "MQTT_EVENTS", id, &event);
}

inline esp_mqtt_client_handle_t esp_mqtt_client_init(const esp_mqtt_client_config_t *config) {
  mosquitto_lib_init();
  auto client = new esp_mqtt_client{*config, nullptr, nullptr};
  auto connection = client->connection = mosquitto_new(config->credentials.client_id, true, client);
  mosquitto_username_pw_set(connection, config->credentials.username, config->credentials.authentication.password);
  mosquitto_connect_callback_set(connection, [](mosquitto *, void *client, int refusal) {
    sendEvent(client, refusal ? MQTT_EVENT_ERROR : MQTT_EVENT_CONNECTED);
  });
  mosquitto_disconnect_callback_set(connection, [](mosquitto *, void *client, int) {
    sendEvent(client, MQTT_EVENT_DISCONNECTED);
  });
  mosquitto_message_callback_set(connection, [](mosquitto *, void *client, const mosquitto_message *message) {
    sendEvent(client, MQTT_EVENT_DATA, message->payload, message->payloadlen);
  });
  return client;
}

inline esp_err_t esp_mqtt_client_register_event(esp_mqtt_client_handle_t client, esp_mqtt_event_id_t,
                                                esp_event_handler_t handler, void *) {
  client->handler = handler;
  return ESP_OK;
}

inline esp_err_t esp_mqtt_client_start(esp_mqtt_client_handle_t client) {
  int port = 0;
  sscanf(client->config.broker.address.uri, "mqtt://127.0.0.1:%d", &port);
  assert(port);
  mosquitto_connect_async(client->connection, "127.0.0.1", port, 120);
  return mosquitto_loop_start(client->connection);
}

inline int esp_mqtt_client_subscribe_single(esp_mqtt_client_handle_t client, const char *topic, int qos) {
  return mosquitto_subscribe(client->connection, nullptr, topic, qos) ? -1 : 1;
}

inline int esp_mqtt_client_publish(esp_mqtt_client_handle_t client, const char *topic, const char *data, int length,
                                   int qos, int retain) {
  return mosquitto_publish(client->connection, nullptr, topic, length, data, qos, retain) ? -1 : 1;
}
