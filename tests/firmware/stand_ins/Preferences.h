#pragma once

class Preferences {
  std::string prefix;

 public:
  bool begin(const char *name) {
    prefix = std::string(name) + ".";
    return true;
  }

  size_t putBytes(const char *key, const void *value, size_t length) {
    std::ofstream("part", std::ios::binary).write((const char *)value, length);
    return rename("part", (prefix + key).c_str()) ? 0 : length;
  }

  size_t getBytes(const char *key, void *buffer, size_t room) {
    return readFile(prefix + key).copy((char *)buffer, room);
  }

  size_t putUInt(const char *key, uint32_t value) { return putBytes(key, &value, sizeof value); }

  uint32_t getUInt(const char *key, uint32_t value = 0) {
    getBytes(key, &value, sizeof value);
    return value;
  }
};
