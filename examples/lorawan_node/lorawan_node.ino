// An ESP32 with an SX1262 and an MPU-6050 that sends frames over LoRaWAN 1.0.4, and takes settings, requests for
// samples and new models. Fill in secrets.h. It needs version 3 of Arduino's ESP32 core, and RadioLib 7.2 or later.
#include <RadioLib.h>
#include <esp_sleep.h>

#include "node.h"
#include "secrets.h"

// The board. These pins are those of a Heltec WiFi LoRa 32 V3.
static SX1262 radio(new Module(/* NSS */ 8, /* DIO1 */ 14, /* reset */ 12, /* busy */ 13));
static const int BATTERY_PIN = -1;  // a pin that reads half of a lithium-ion cell's voltage, or -1

// The network. In North America use &US915, sub-band 2 and 11 bytes.
static LoRaWANNode lorawan(&radio, &EU868, /* sub-band */ 0);
static const size_t SLOWEST_PAYLOAD_BYTES = 51;
static const uint32_t AIRTIME_MS_PER_HOUR = 0;  // 0 is the region's legal limit; The Things Network allows 1250
static const uint8_t PORT = 1;

// What it sends until `bitfleet set` says otherwise. `bitfleet plan` finds the values.
static const uint32_t PERIOD_S = 900;
static const uint8_t WINDOWS_PER_FRAME = 8;
static const char FIRMWARE_VERSION[] = "collar 1.0";

static const uint32_t MINUTE_MS = 60000, HOUR_MS = 60 * MINUTE_MS;

static uint32_t pausedAtMs, pauseMs;
static size_t payloadBytes;  // the limit at the present data rate, less the stack's own waiting answers

// Ends every use of the radio. What it saves must outlast a restart: the network ignores a nonce or a frame counter
// that it has seen, and the duty cycle still holds.
static void pauseRadio(uint32_t atLeastMs) {
  pausedAtMs = millis();
  pauseMs = max<uint32_t>(atLeastMs, lorawan.timeUntilUplink());
  kept.putUInt("pause", pauseMs);
  kept.putBytes("nonces", lorawan.getBufferNonces(), RADIOLIB_LORAWAN_NONCES_BUF_SIZE);
  kept.putBytes("session", lorawan.getBufferSession(), RADIOLIB_LORAWAN_SESSION_BUF_SIZE);
  if (lorawan.isActivated()) payloadBytes = lorawan.getMaxPayloadLen();
  radio.sleep();
  if (millis() > 0xF0000000) ESP.restart();  // RadioLib's timing does not survive the clock's wrap at 49 days
}

// Restores the session if there is one. Otherwise it asks to join, less often after each failure.
static void join() {
  static uint32_t backOffMs = MINUTE_MS;
  radio.standby();
  int status = lorawan.activateOTAA();
  if (lorawan.isActivated()) {
    lorawan.setDutyCycle(true, AIRTIME_MS_PER_HOUR);
    Serial.println("joined");
    pauseRadio(0);
    return;
  }
  Serial.printf("not joined: RadioLib's status is %d\n", status);
  pauseRadio(backOffMs + random(backOffMs));
  backOffMs = min<uint32_t>(2 * backOffMs, 6 * HOUR_MS);
}

static uint8_t batteryPercent() {
  if (BATTERY_PIN < 0) return BF_NO_BATTERY;
  int millivolts = 2 * analogReadMilliVolts(BATTERY_PIN);
  return min(max((millivolts - 3300) / 9, 0), 100);  // a straight line from 3.3 to 4.2 V
}

// Sends the next frame, if one is due, and takes the downlink that may follow it.
static void exchange() {
  uint8_t frame[255], downlink[RADIOLIB_LORAWAN_MAX_DOWNLINK_SIZE + 1];
  size_t length = bf_node_peek(&node, frame, payloadBytes, millis()), downlinkBytes = 0;
  // If the stack's answers leave no room for a frame, they must go in an empty one.
  bool nothingFits = payloadBytes < 11 || node.sender.status == BF_ERROR_LIMIT;
  if (!length && !(nothingFits && payloadBytes < SLOWEST_PAYLOAD_BYTES)) return;

  LoRaWANEvent_t received;
  uint32_t counter = lorawan.getFCntUp();
  radio.standby();
  int status = lorawan.sendReceive(frame, length, PORT, downlink, &downlinkBytes, false, nullptr, &received);
  bool wasSent = status >= 0 || lorawan.getFCntUp() != counter;  // an error may come after the transmission
  if (length && wasSent) bf_node_sent(&node, millis());
  if (status < 0) Serial.printf("RadioLib's status is %d\n", status);
  node.updater.battery = batteryPercent();
  if (status > 0 && downlinkBytes && received.fPort == PORT) bf_node_receive(&node, downlink, downlinkBytes, millis());
  pauseRadio(wasSent ? 0 : MINUTE_MS);
}

// RadioLib waits here for its receive windows, which come later than the IMU's FIFO would last.
static void sampleFor(RadioLibTime_t ms) {
  uint32_t endMs = millis() + ms;
  while ((int32_t)(endMs - millis()) > 300) {
    takeSamples();
    delay(20);
  }
  delay(max<int32_t>(endMs - millis(), 0));
}

void setup() {
  initNode();
  bf_limits &limits = node.board.limits;
  limits.uplink_bytes = SLOWEST_PAYLOAD_BYTES;
  limits.retry_s = 120;  // a repeated report costs airtime
  limits.min_period_ms = MINUTE_MS;
  limits.max_period_ms = 6 * HOUR_MS;
  strncpy(limits.firmware, FIRMWARE_VERSION, sizeof limits.firmware);
  node.board.settings.period_ms = 1000 * PERIOD_S;
  node.board.settings.per_frame = WINDOWS_PER_FRAME;
  node.updater.battery = batteryPercent();
  char name[17];
  snprintf(name, sizeof name, "%016llx", (unsigned long long)DEV_EUI);
  startNode(name);

  static const uint8_t appKey[] = {APP_KEY};
  static_assert(sizeof appKey == 16, "APP_KEY must be 16 bytes");
  require(radio.begin() == RADIOLIB_ERR_NONE, "the radio does not answer; check its pins");
  lorawan.beginOTAA(JOIN_EUI, DEV_EUI, nullptr, appKey);
  lorawan.setSleepFunction(sampleFor);

  // RadioLib refuses what was saved under other keys.
  uint8_t nonces[RADIOLIB_LORAWAN_NONCES_BUF_SIZE], session[RADIOLIB_LORAWAN_SESSION_BUF_SIZE];
  if (!kept.getBytes("nonces", nonces, sizeof nonces) || lorawan.setBufferNonces(nonces) != RADIOLIB_ERR_NONE) return;
  if (kept.getBytes("session", session, sizeof session) == sizeof session) lorawan.setBufferSession(session);
  pauseMs = kept.getUInt("pause");
}

void loop() {
  if (millis() - pausedAtMs >= pauseMs) lorawan.isActivated() ? exchange() : join();
  esp_sleep_enable_timer_wakeup(1000ULL * takeSamples());
  Serial.flush();
  esp_light_sleep_start();
}
