// An MPU-6050 on the board's default I2C pins. It times the samples itself, and holds about 80 in its FIFO.
// For another sensor, rewrite this file.
//
// The ranges are ±4 g and ±1,000 °/s, so a count is 0.00012207 g or 0.00053263 rad/s.
#pragma once

#include <Wire.h>
#include <watch_model.h>

static_assert(WATCH_HAS_SENSOR_SCALE, "export the model with --sensor-scale, so that it takes this sensor's counts");
static_assert(WATCH_CHANNELS == 3 || WATCH_CHANNELS == 6, "this sensor has an accelerometer and a gyroscope of 3 axes");
static_assert(WATCH_PERIOD_US % 1000 == 0 && WATCH_PERIOD_US >= 1000 && WATCH_PERIOD_US <= 256000,
              "this sensor samples every 1, 2, ... or 256 ms; train with --rate or --resample");

namespace imu {

const uint8_t ADDRESS = 0x68;
const uint8_t SMPLRT_DIV = 0x19, CONFIG = 0x1A, GYRO_CONFIG = 0x1B, ACCEL_CONFIG = 0x1C, FIFO_EN = 0x23;
const uint8_t USER_CTRL = 0x6A, PWR_MGMT_1 = 0x6B, PWR_MGMT_2 = 0x6C, FIFO_COUNT = 0x72, FIFO_R_W = 0x74;
const int PERIOD_MS = WATCH_PERIOD_US / 1000, SAMPLE_BYTES = 2 * WATCH_CHANNELS, FIFO_BYTES = 1024;
const bool HAS_GYROSCOPE = WATCH_CHANNELS == 6;

inline bool set(uint8_t reg, uint8_t value) {
  Wire.beginTransmission(ADDRESS);
  Wire.write(reg);
  Wire.write(value);
  return Wire.endTransmission() == 0;
}

// Reads big-endian values of 16 bits.
inline bool get(uint8_t reg, int32_t *values, size_t count) {
  Wire.beginTransmission(ADDRESS);
  Wire.write(reg);
  if (Wire.endTransmission(false) != 0 || Wire.requestFrom(ADDRESS, 2 * count) != 2 * count) return false;
  while (count--) {
    int high = Wire.read();
    *values++ = (int16_t)(high << 8 | Wire.read());
  }
  return true;
}

// Starts or wakes the sensor, with its FIFO empty. Returns false if it does not answer.
inline bool start() {
  Wire.setClock(400000);
  // The widest low-pass filter that ends below half the rate, from 188 Hz down to 5 Hz.
  uint8_t filter = 1 + (PERIOD_MS > 2) + (PERIOD_MS > 5) + (PERIOD_MS > 11) + (PERIOD_MS > 25) + (PERIOD_MS > 50);
  bool answers = set(PWR_MGMT_1, HAS_GYROSCOPE ? 0x01 : 0x00) && set(PWR_MGMT_2, HAS_GYROSCOPE ? 0x00 : 0x07) &&
                 set(CONFIG, filter) && set(SMPLRT_DIV, PERIOD_MS - 1) && set(ACCEL_CONFIG, 0x08) &&
                 set(GYRO_CONFIG, 0x10) && set(FIFO_EN, HAS_GYROSCOPE ? 0x78 : 0x08);
  delay(100);  // it needs this long to settle
  return answers && set(USER_CTRL, 0x04) && set(USER_CTRL, 0x40);
}

inline void stop() { set(PWR_MGMT_1, 0x40); }

// Takes the oldest sample from the FIFO. Returns how many were waiting, or -1 if some were missed; then start again.
inline int read(int32_t *sample) {
  int32_t bytes;
  // A FIFO that overflows loses part of a sample, and this one might before it is read.
  bool isSound = get(FIFO_COUNT, &bytes, 1) && bytes < FIFO_BYTES - 2 * SAMPLE_BYTES;
  return isSound && (bytes < SAMPLE_BYTES || get(FIFO_R_W, sample, WATCH_CHANNELS)) ? bytes / SAMPLE_BYTES : -1;
}

}  // namespace imu
