"""Settings, samples and rollouts. The console gives and follows orders, and the gateways carry them out."""
