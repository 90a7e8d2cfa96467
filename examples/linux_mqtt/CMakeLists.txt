cmake_minimum_required(VERSION 3.16)
project(sensor LANGUAGES C)

find_package(Threads REQUIRED)
add_subdirectory(../.. bitfleet)  # the library that `bitfleet pack --format library` wrote
add_executable(sensor sensor.c)
target_link_libraries(sensor PRIVATE bitfleet mosquitto Threads::Threads)
