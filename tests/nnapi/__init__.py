"""A stand-in for Android's libneuralnetworks.so, and the tests that check it."""
