"""Device source and the launches that run it, for a case and a device's limits. Nothing here calls a driver."""
