// NOR flash in the file "flash": a write can only clear bits, and an erase takes whole sectors.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

enum esp_partition_type_t { ESP_PARTITION_TYPE_DATA = 1 };
enum esp_partition_subtype_t { ESP_PARTITION_SUBTYPE_ANY = 0xff };
enum esp_partition_mmap_flag_t { ESP_PARTITION_MMAP_DATA };
typedef uint32_t esp_partition_mmap_handle_t;

struct esp_partition_t {
  uint32_t size;
  uint8_t *bytes;
};

inline const esp_partition_t *esp_partition_find_first(esp_partition_type_t, esp_partition_subtype_t, const char *) {
  const uint32_t size = PARTITION_BYTES;
  if (access("flash", F_OK)) std::ofstream("flash") << std::string(size, '\x5a');  // an earlier program's data
  void *bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, open("flash", O_RDWR), 0);
  return new esp_partition_t{size, (uint8_t *)bytes};
}

inline esp_err_t esp_partition_mmap(const esp_partition_t *partition, size_t offset, size_t size,
                                    esp_partition_mmap_flag_t, const void **mapped, esp_partition_mmap_handle_t *) {
  assert(offset + size <= partition->size);
  *mapped = partition->bytes + offset;
  return ESP_OK;
}

inline esp_err_t esp_partition_write(const esp_partition_t *partition, size_t offset, const void *data, size_t size) {
  assert(offset + size <= partition->size);
  for (size_t i = 0; i < size; i++) partition->bytes[offset + i] &= ((const uint8_t *)data)[i];
  return ESP_OK;
}

inline esp_err_t esp_partition_erase_range(const esp_partition_t *partition, size_t offset, size_t size) {
  assert(offset % 4096 == 0 && size % 4096 == 0 && offset + size <= partition->size);
  memset(partition->bytes + offset, 0xff, size);
  return ESP_OK;
}
