// RadioLib's LoRaWAN node in EU868. It writes each transmission as a line of standard output, and reads the network's
// answer as a line of standard input. It checks no limit, since the test does.
//
//   join START_MS AIRTIME_MS DEV_NONCE                             SPREADING_FACTOR, or 0 for no answer
//   up START_MS AIRTIME_MS DEV_NONCE FRAME_COUNTER PORT PAYLOAD    SPREADING_FACTOR [PORT PAYLOAD]
#pragma once

#include <cmath>
#include <iostream>
#include <sstream>

typedef unsigned long RadioLibTime_t;
#define RADIOLIB_ERR_NONE (0)
#define RADIOLIB_ERR_NO_JOIN_ACCEPT (-1116)
#define RADIOLIB_LORAWAN_SESSION_RESTORED (-1117)
#define RADIOLIB_LORAWAN_NEW_SESSION (-1118)
#define RADIOLIB_LORAWAN_NONCES_BUF_SIZE 4
#define RADIOLIB_LORAWAN_SESSION_BUF_SIZE 12
#define RADIOLIB_LORAWAN_MAX_DOWNLINK_SIZE (250)

struct Module {
  Module(uint32_t, uint32_t, uint32_t, uint32_t) {}
};

struct SX1262 {
  bool isAsleep = false;
  SX1262(Module *) {}
  int16_t begin() { return RADIOLIB_ERR_NONE; }
  int16_t sleep() { return (isAsleep = true, RADIOLIB_ERR_NONE); }
  int16_t standby() { return (isAsleep = false, RADIOLIB_ERR_NONE); }
};

struct LoRaWANBand_t {};
static const LoRaWANBand_t EU868 = {};

struct LoRaWANEvent_t {
  uint8_t fPort;
};

class LoRaWANNode {
  SX1262 *radio;
  uint32_t devNonce = 0, sentMs = 0, airtimeMs = 0;
  struct { uint32_t devNonce, frameCounter, spreadingFactor; } session = {};
  bool isActive = false;
  void (*sleep)(RadioLibTime_t) = [](RadioLibTime_t ms) { delay(ms); };

  // Sends a line, and waits until the first receive window, which The Things Stack puts at 5 s.
  std::istringstream exchange(const char *kind, size_t bytes, int sf, const std::string &fields) {
    assert(!radio->isAsleep);
    double blocks = std::ceil((8.0 * bytes - 4 * sf + 44) / (4 * (sf > 10 ? sf - 2 : sf)));
    airtimeMs = (1 << sf) / 125.0 * (20.25 + 5 * blocks);
    std::cout << kind << " " << millis() << " " << airtimeMs << " " << devNonce << fields << std::endl;
    delay(airtimeMs);
    sentMs = millis();
    sleep(5000);
    assert(millis() - sentMs == 5000);
    std::string line;
    if (!std::getline(std::cin, line)) exit(0);
    return std::istringstream(line);
  }

 public:
  LoRaWANNode(SX1262 *radio, const LoRaWANBand_t *, uint8_t) : radio(radio) {}
  int16_t beginOTAA(uint64_t, uint64_t, const uint8_t *, const uint8_t *) { return RADIOLIB_ERR_NONE; }
  uint8_t *getBufferNonces() { return (uint8_t *)&devNonce; }
  uint8_t *getBufferSession() { return (uint8_t *)&session; }
  int16_t setBufferNonces(const uint8_t *buffer) { return !memcpy(&devNonce, buffer, sizeof devNonce); }
  int16_t setBufferSession(const uint8_t *buffer) { return !memcpy(&session, buffer, sizeof session); }
  bool isActivated() { return isActive; }
  void setSleepFunction(void (*function)(RadioLibTime_t)) { sleep = function; }
  void setDutyCycle(bool, RadioLibTime_t) {}
  uint32_t getFCntUp() { return session.frameCounter ? session.frameCounter - 1 : 0; }
  uint8_t getMaxPayloadLen() { return session.spreadingFactor < 9 ? 242 : session.spreadingFactor == 9 ? 115 : 51; }
  RadioLibTime_t timeUntilUplink() { return max<int64_t>(0, sentMs + 100ll * airtimeMs - millis()); }

  int16_t activateOTAA() {
    isActive = session.spreadingFactor && session.devNonce == devNonce;
    if (isActive) return RADIOLIB_LORAWAN_SESSION_RESTORED;
    session = {++devNonce, 0, 0};
    exchange("join", 23, 9, "") >> session.spreadingFactor;
    isActive = session.spreadingFactor;
    return isActive ? RADIOLIB_LORAWAN_NEW_SESSION : RADIOLIB_ERR_NO_JOIN_ACCEPT;
  }

  int16_t sendReceive(const uint8_t *up, size_t upBytes, uint8_t port, uint8_t *down, size_t *downBytes, bool,
                      LoRaWANEvent_t *, LoRaWANEvent_t *downEvent) {
    assert(isActive);
    std::string fields = " " + std::to_string(session.frameCounter++) + " " + std::to_string(port) + " ", hex;
    for (size_t i = 0; i < 2 * upBytes; i++) fields += "0123456789abcdef"[up[i / 2] >> (i % 2 ? 0 : 4) & 15];
    int downPort;
    auto answer = exchange("up", upBytes + 13, session.spreadingFactor, fields);
    if (!(answer >> session.spreadingFactor >> downPort >> hex)) return 0;
    *downBytes = hex.size() / 2;
    for (size_t i = 0; i < *downBytes; i++) down[i] = std::stoi(hex.substr(2 * i, 2), nullptr, 16);
    downEvent->fPort = downPort;
    return 1;
  }
};
