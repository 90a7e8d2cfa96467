"""Rules, the alarms that they raise, and the messages that tell people of them."""
