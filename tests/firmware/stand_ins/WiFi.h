#pragma once

static struct {
  void begin(const char *, const char *) {}
} WiFi;
