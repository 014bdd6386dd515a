"""Sampling, stopping, statistics and checking. Pure: nothing here touches a device."""
