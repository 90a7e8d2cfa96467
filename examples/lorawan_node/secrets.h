// This device's identity and key, as the network server shows them. Every device needs its own. Fill them in, and keep
// this file out of version control.
#pragma once

// #define JOIN_EUI 0x...
// #define DEV_EUI 0x...
// #define APP_KEY 0x.., 0x.., ...  // 16 bytes, the most significant first

#if !defined(JOIN_EUI) || !defined(DEV_EUI) || !defined(APP_KEY)
#error "fill in secrets.h"
#endif
