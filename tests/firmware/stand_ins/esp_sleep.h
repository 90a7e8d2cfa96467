#pragma once

static uint64_t wakeupUs;

inline esp_err_t esp_sleep_enable_timer_wakeup(uint64_t us) {
  wakeupUs = us;
  return ESP_OK;
}

inline esp_err_t esp_light_sleep_start() {
  delay(wakeupUs / 1000);
  return ESP_OK;
}
