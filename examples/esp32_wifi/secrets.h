// This device's name and logins. Fill them in, and keep this file out of version control.
#pragma once

// #define WIFI_NAME ""
// #define WIFI_PASSWORD ""
// #define BROKER_URL ""       // mqtt://HOST:1883, or for TLS mqtts://HOST:8883
// #define BROKER_CA ""        // only for TLS: the certificate of the broker's authority, as PEM
// #define DEVICE_NAME ""      // its name in topics, and its user name on the broker
// #define DEVICE_PASSWORD ""

#if !defined(WIFI_NAME) || !defined(WIFI_PASSWORD) || !defined(BROKER_URL) || !defined(DEVICE_NAME) || \
    !defined(DEVICE_PASSWORD)
#error "fill in secrets.h"
#endif
