// An I2C bus with an MPU-6050, which replays the file "counts": six big-endian values of 16 bits for each sample.
#pragma once

static class {
  uint8_t registers[128] = {};
  std::string counts = readFile("counts"), written;
  std::deque<uint8_t> fifo, answer;
  bool isAwake = false, isAddressed = false;
  uint32_t dueMs = 0;
  size_t at = 0;

  void sample() {
    if (!isAwake || !(registers[0x6A] & 0x40)) dueMs = millis() + 1;
    for (; dueMs <= millis(); dueMs += registers[0x19] + 1) {
      assert(registers[0x1A] >= 1 && registers[0x1A] <= 6);       // or the divider's clock is not 1 kHz
      assert(registers[0x1B] == 0x10 && registers[0x1C] == 0x08);  // the ranges that the docs state
      if (registers[0x23] & 0x08) fifo.insert(fifo.end(), &counts[at], &counts[at] + 6);
      if (registers[0x23] & 0x70) fifo.insert(fifo.end(), &counts[at] + 6, &counts[at] + 12);
      at = (at + 12) % counts.size();
      while (fifo.size() > 1024) fifo.pop_front();
    }
  }

 public:
  void begin() {}
  void setClock(uint32_t) {}

  void beginTransmission(uint8_t address) {
    isAddressed = address == 0x68;
    written.clear();
  }

  size_t write(uint8_t byte) { return (written += byte, 1); }

  uint8_t endTransmission(bool = true) {
    if (!isAddressed) return 2;
    sample();
    if (written.size() < 2) return 0;
    registers[(int)written[0]] = written[1];
    if (written[0] == 0x6B) isAwake = !(written[1] & 0x40);
    if (written[0] == 0x6A && written[1] & 0x04) fifo.clear();
    return 0;
  }

  size_t requestFrom(uint8_t, size_t length) {
    if (written[0] == 0x72) {
      answer = {uint8_t(fifo.size() >> 8), uint8_t(fifo.size())};
    } else {
      assert(written[0] == 0x74 && length <= fifo.size());
      answer.assign(fifo.begin(), fifo.begin() + length);
      fifo.erase(fifo.begin(), fifo.begin() + length);
    }
    return length;
  }

  int read() {
    int byte = answer.at(0);
    answer.pop_front();
    return byte;
  }
} Wire;
