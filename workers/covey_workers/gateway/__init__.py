"""The gateway worker: model calls and credentialed HTTP. No other worker holds a key."""
